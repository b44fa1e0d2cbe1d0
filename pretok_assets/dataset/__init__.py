"""The sealed dataset: its ledger, report, card and versions, and `verify`, `trace` and `sql`."""
