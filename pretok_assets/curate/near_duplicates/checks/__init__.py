"""Check the near-duplicates with plain Python, and none of the code that found them."""
