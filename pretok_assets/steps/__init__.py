"""The user's own Python: find a `map` step's code, import it, and call it on records."""
