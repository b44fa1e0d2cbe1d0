"""Reach files on disk, on the web, on the Hub and in buckets.

Trainers' environments import this package, so it imports no library but fsspec until it is needed.
"""
