"""`pretok plan`: what a build would give, without building it."""
