"""Look at a finished build: `pretok find` and `pretok browse`. Nothing here writes to a store."""
