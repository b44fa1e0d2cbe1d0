"""Encode the documents. This knows nothing of splits, repeats or duplicates."""
