"""Listing the files of a corpus, and reading documents from them."""
