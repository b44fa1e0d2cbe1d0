"""Resolving a tokenizer, and encoding with the fast or the reference engine."""
