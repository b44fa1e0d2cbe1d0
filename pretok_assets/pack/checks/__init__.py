"""Check the rows, their order and the published files."""
