"""Everything that leaves the store: the sealed folder, the Hub release, trainer formats."""
