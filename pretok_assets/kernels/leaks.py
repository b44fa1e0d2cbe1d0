"""Index the word n-grams of benchmark items, and find texts that hold half of an item's n-grams.

As a quick filter, every eight consecutive words of a text are looked up in a table that says which
lengths of n-gram could start with them. A hit counts only once the whole n-gram's hash is found.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.kernels.packing import ranges
from pretok_assets.kernels.words import Hashes, Words, distinct, scramble
from pretok_assets.store.tokens import Ints

LONGEST, SHORTEST = 13, 8
MAX_SHARERS = 10
NGRAMS = pa.schema(
    {"hash": pa.uint64(), "start": pa.uint32(), "words": pa.uint8(), "item": pa.int32()}
)
"""`start` is the upper 32 bits of the hash of the n-gram's first eight words."""
_MAX_SLOT_BITS = 26
_STEP = 2**18


def own_ngrams(words: Words) -> pa.RecordBatch:
    """List the distinct n-grams of each item of a benchmark, except those that many items share.

    "Many" means more than ten items or, in a small benchmark, more than two and more than half.
    """
    lengths = np.diff(words.edges)
    counts = np.where(lengths >= SHORTEST, np.maximum(lengths - LONGEST + 1, 1), 0)
    item = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    at, size = (
        words.edges[item] + ranges(counts),
        np.minimum(lengths, LONGEST).astype(np.uint8)[item],
    )
    hashes = np.empty(len(at), np.uint64)
    for n in range(SHORTEST, LONGEST + 1):
        hashes[size == n] = words.runs(n, at[size == n])
    order = np.argsort(hashes, kind="stable")
    order = order[_is_new(hashes[order]) | _is_new(item[order])]
    hashes, item, at, size = hashes[order], item[order], at[order], size[order]

    # Count identical items once, or a repeated item would seem to share all of its n-grams.
    digests = np.zeros(len(counts), np.uint64)
    np.add.at(digests, item, scramble(hashes))
    is_first = np.zeros(len(counts), bool)
    is_first[np.unique(digests, return_index=True)[1]] = True
    group = np.cumsum(_is_new(hashes)) - 1
    sharers = np.bincount(group, is_first[item])[group]
    is_own = sharers <= min(MAX_SHARERS, max(2, (is_first & (counts > 0)).sum() // 2))
    start = (words.runs(SHORTEST, at[is_own]) >> 32).astype(np.uint32)
    return pa.record_batch([hashes[is_own], start, size[is_own], item[is_own]], NGRAMS)


def _is_new(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    is_new = np.ones(len(values), bool)
    is_new[1:] = values[1:] != values[:-1]
    return is_new


@dataclass(frozen=True)
class Index:
    hashes: Hashes
    """The hash of every n-gram, sorted. `items` has the item that each belongs to."""
    items: NDArray[np.int32]
    needed: Ints
    """Each item's number of n-grams."""
    lengths_at: NDArray[np.uint8]
    """A bit mask of the n-gram lengths that occur, indexed by the upper bits of `start`."""

    @classmethod
    def of(cls, ngrams: pa.Table) -> "Index":
        hashes, start, words, items = (column.to_numpy() for column in ngrams.columns)
        bits = min(_MAX_SLOT_BITS, (16 * len(hashes) + 1).bit_length())
        lengths_at = np.zeros(2**bits, np.uint8)
        for n in range(SHORTEST, LONGEST + 1):
            lengths_at[start[words == n] >> (32 - bits)] |= 1 << (n - SHORTEST)
        order = np.argsort(hashes, kind="stable")
        return cls(hashes[order], items[order], np.bincount(items), lengths_at)

    def leaks(self, words: Words) -> tuple[Ints, Ints, NDArray[np.float64]]:
        """Find each leak: the text, the item, and the share of the item's n-grams in the text."""
        hits = [np.empty(0, np.int64)]
        for start in range(0, len(words.hashes) if len(self.hashes) else 0, _STEP):
            hits += self._hits(words, start)
        found = distinct(np.concatenate(hits))
        text, first = found >> 32, found & (2**32 - 1)
        sharers = self.hashes.searchsorted(self.hashes[first], "right") - first
        items = self.items[np.repeat(first, sharers) + ranges(sharers)]
        pairs, held = np.unique((np.repeat(text, sharers) << 32) + items, return_counts=True)
        shares = held / self.needed[pairs & (2**32 - 1)]
        return pairs[shares >= 0.5] >> 32, pairs[shares >= 0.5] & (2**32 - 1), shares[shares >= 0.5]

    def _hits(self, words: Words, start: int) -> list[Ints]:
        """Find the indexed n-grams that start within `_STEP` words after `start`.

        A hit is the text's number times 2^32, plus the n-gram's first index in `hashes`.
        """
        stretch = Words(words.hashes[start : start + _STEP + SHORTEST - 1], words.edges)
        slots = stretch.runs(SHORTEST) >> (65 - len(self.lengths_at).bit_length())
        lengths = self.lengths_at.take(slots.view(np.int64))
        places, hits = np.flatnonzero(lengths), []
        for n in range(SHORTEST, LONGEST + 1):
            at = start + places[lengths[places] & (1 << (n - SHORTEST)) > 0]
            text = words.edges.searchsorted(at, "right") - 1
            fits = at + n <= words.edges[text + 1]
            hashes = words.runs(n, at[fits])
            order = np.argsort(hashes)  # sorted keys are looked up several times as fast
            first = self.hashes.searchsorted(hashes[order])
            is_found = self.hashes.take(first, mode="clip") == hashes[order]
            hits.append(distinct((text[fits][order][is_found] << 32) + first[is_found]))
        return hits
