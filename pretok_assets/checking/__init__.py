"""Run checks in DuckDB, and keep their verdicts. It also has what many features' checks share."""
