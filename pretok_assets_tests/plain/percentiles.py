"""Percentiles and copies in plain NumPy, to compare a `repeat` expression with."""

from collections import Counter

import numpy as np

from pretok_assets_tests.toys import spans_of


def percentiles(values, tokens, groups=None):
    """For each document, the share of its group's tokens that lies in those of a lower value."""
    values, tokens = np.asarray(values), np.asarray(tokens)
    groups, shares = np.asarray(groups or [0] * len(values)), np.empty(len(values))
    for own in (groups == group for group in set(groups.tolist())):
        order = np.argsort(values[own])
        before = np.concatenate([[0], tokens[own][order].cumsum()])
        shares[own] = before[np.searchsorted(values[own][order], values[own])] / before[-1]
    return shares


def copies_in(folder, count, split="train"):
    """How often each of the documents with the ids 0 to `count` begins in the published rows."""
    spans = (span for row in spans_of(folder, split) for span in row)
    begun = Counter(int(span["id"]) for span in spans if span["offset"] == 0)
    return np.array([begun[number] for number in range(count)])
