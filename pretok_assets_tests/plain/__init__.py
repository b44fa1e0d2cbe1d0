"""Second implementations in plain Python, with which the tests compare the real ones."""
