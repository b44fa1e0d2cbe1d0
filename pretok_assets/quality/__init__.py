"""Looking into a finished build: its ledger, verify, trace, queries and the report."""
