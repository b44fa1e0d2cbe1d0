"""Move the tokens as `mixed` decided: into rows, into their final order, and into Parquet files."""
