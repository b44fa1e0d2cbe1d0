"""Find documents to leave out. Each filter is a folder, and writes drop lists for `mixed`."""
