"""The filter `near_dedup`."""
