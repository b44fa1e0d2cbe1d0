"""Hand a trainer its rows. Importing this needs only NumPy, pyarrow and fsspec."""
