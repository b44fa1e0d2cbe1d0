"""The DuckDB checks, and the tools that look into a dataset."""
