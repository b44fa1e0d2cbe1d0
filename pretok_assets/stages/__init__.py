"""One module for each stage. `graph.py` lists them."""
