"""Decide where each document goes. This works on tables of documents, and touches no token."""
