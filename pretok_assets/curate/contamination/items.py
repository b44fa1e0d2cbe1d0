"""Choose what to look for of each benchmark item, so that only its own text counts as a leak.

Words are *shared* if they are in a run of eight that many items have, or in an instruction: an
opening or an ending that over a fifth of the items have too. Where many items begin or end with the
same eight words, a fifth of those is enough, provided that this leaves the item eight words.

An item's n-grams are its 13-grams without a shared word. If there is none, it has one n-gram: all
of it but the instruction, with its signs, since short problems often differ in nothing else.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.curate.words import Hashes, WordHashes, digests, is_new, positioned
from pretok_assets.store.tokens import Ints, edges_of, ranges

NGRAM_WORDS, FEWEST_WORDS = 13, 8
MAX_SHARERS = 10
_FITS_IN_CACHE = 2**10
_SMALL: Any = np.int32
"""The type of arrays with a number for each word, which set a worker's peak memory."""
NGRAMS = pa.schema(
    {"hash": "uint64", "anchor": "uint32", "before": "int32", "words": "int32", "item": "int32"}
)
"""`anchor` is 32 bits of the hash of eight of the n-gram's words, which follow `before` others."""


def own_ngrams(words: WordHashes) -> pa.RecordBatch:
    at, count, anchors, item, parts = _choose(_Sharers(words))
    hashes = np.append(
        hashes_at(words, at[:parts], count[:parts]),
        hashes_at(words, at[parts:], count[parts:], with_signs=True),
    )
    order, is_first = _by_hash(hashes, item)
    order = order[is_first]
    anchored = words.runs(FEWEST_WORDS)[anchors] >> 32
    columns = hashes, anchored, anchors - at, count, item
    return pa.record_batch([column[order] for column in columns], NGRAMS)


def _choose(sharers: "_Sharers") -> tuple[Ints, Ints, Ints, Ints, int]:
    """Each n-gram's first word, length, anchor and item, and how many 13-grams come first."""
    parts = _unshared_13_grams(sharers)
    wholes, lengths = _without_instruction(sharers, but_not=sharers.item[parts])
    anchors = _rarest(sharers.of_run, wholes, lengths - FEWEST_WORDS + 1)
    at, count, anchors = (
        np.concatenate(pair, dtype=_SMALL)
        for pair in ((parts, wholes), (np.full(len(parts), NGRAM_WORDS), lengths), (parts, anchors))
    )
    return at, count, anchors, sharers.item[at], len(parts)


def _unshared_13_grams(sharers: "_Sharers") -> Ints:
    """The words at which they start."""
    is_in_a_run = _any_within(sharers.of_run[::-1] > sharers.most_of_run, FEWEST_WORDS)[::-1]
    is_shared = is_in_a_run | (sharers.of_end > sharers.most_of_end[sharers.item])
    return np.flatnonzero((sharers.left >= NGRAM_WORDS) & ~_any_within(is_shared, NGRAM_WORDS))


def _without_instruction(sharers: "_Sharers", but_not: Ints) -> tuple[Ints, Ints]:
    """The first word and the length of each item that is more than an instruction.

    If under eight words are left, those of the instruction that are least shared are taken too.
    """
    item, ranked = sharers.item, sharers.of_end[np.lexsort((sharers.of_end, sharers.item))]
    firsts = np.flatnonzero(is_new(item) & (sharers.left >= FEWEST_WORDS))
    has_own_word = ranked[firsts] <= sharers.most_of_end[item[firsts]]
    firsts = firsts[has_own_word & ~np.isin(item[firsts], but_not)]
    most, chosen = np.full_like(sharers.most_of_end, -1), item[firsts]
    most[chosen] = np.maximum(ranked[firsts + FEWEST_WORDS - 1], sharers.most_of_end[chosen])
    taken = np.flatnonzero(sharers.of_end <= most[item])
    starts = np.flatnonzero(is_new(item[taken]))
    return taken[starts], np.diff(starts, append=len(taken))


def hashes_at(words: WordHashes, at: Ints, count: Ints, *, with_signs: bool = False) -> Hashes:
    """Hash runs of words. The sign before a run is no part of it."""
    hashes = np.empty(len(at), np.uint64)
    for first in range(0, len(at), _FITS_IN_CACHE):
        some = slice(first, first + _FITS_IN_CACHE)
        position = ranges(count[some])
        chosen = np.repeat(at[some], count[some]) + position
        signs = words.signs[chosen] * (position > 0) if with_signs else 0
        hashes[some] = digests(words.hashes[chosen] + signs, count[some])
    return hashes


class _Sharers:
    """For each word, how many items share the text around it. Identical items count once."""

    def __init__(self, words: WordHashes) -> None:
        lengths = np.diff(words.edges)
        self.item = np.repeat(np.arange(len(lengths), dtype=_SMALL), lengths)
        self.left = (lengths[self.item] - ranges(lengths)).astype(_SMALL)
        """How many words the item has from this one on."""
        hashes, is_long = _opening_hashes(words), lengths >= FEWEST_WORDS
        firsts = np.unique(hashes[words.edges[1:][is_long] - 1], return_index=True)[1]
        self._counts = np.zeros(len(lengths), bool)
        self._counts[np.flatnonzero(is_long)[firsts]] = True
        self.most_of_run = min(MAX_SHARERS, max(2, len(firsts) // 2))

        openings = self._having(hashes)
        backwards = replace(words, hashes=words.hashes[::-1], edges=len(hashes) - words.edges[::-1])
        endings = self._having(_opening_hashes(backwards)[::-1])
        self.of_end = np.maximum(openings, endings)
        """The items that begin the same up to this word, or end the same from it on."""
        self.most_of_end = self._most_of_end(words.edges, openings, endings)

        runs, is_inside = np.zeros_like(hashes), self.left >= FEWEST_WORDS
        runs[is_inside] = words.ngrams(FEWEST_WORDS)[0]
        self.of_run = self._having(runs) * is_inside
        """The items that have the eight words from this one on."""

    def _most_of_end(self, edges: Ints, openings: Ints, endings: Ints) -> Ints:
        """For each item, how many may share an opening or an ending that is no instruction."""
        total, is_long = self._counts.sum(), np.diff(edges) >= FEWEST_WORDS
        task = np.full(len(is_long), total)
        first, last = edges[:-1][is_long] + FEWEST_WORDS - 1, edges[1:][is_long] - FEWEST_WORDS
        peers = np.stack([openings[first], endings[last]])
        task[is_long] = np.where(peers > self.most_of_run, peers, total).min(axis=0)
        most = np.maximum(self.most_of_run, task // 5)
        own = np.bincount(self.item, self.of_end <= most[self.item], len(task))
        return np.where(own >= FEWEST_WORDS, most, max(self.most_of_run, total // 5))

    def _having(self, hashes: Hashes) -> Ints:
        order, is_first = _by_hash(hashes, self.item)
        group, sharers = np.cumsum(is_new(hashes[order])) - 1, np.empty(len(order), _SMALL)
        sharers[order] = np.bincount(group, is_first & self._counts[self.item[order]])[group]
        return sharers


def _opening_hashes(words: WordHashes) -> Hashes:
    """For each word, the hash of its item up to it."""
    lengths = np.diff(words.edges)
    sums = np.cumulative_sum(positioned(words.hashes, ranges(lengths)), include_initial=True)
    return np.asarray(sums[1:] - np.repeat(sums[words.edges[:-1]], lengths))


def _by_hash(hashes: Hashes, item: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """The order of the hashes, and in that order whether each is new to its item."""
    order = np.argsort(hashes)
    is_new_hash = is_new(hashes[order])
    # Put equal hashes back in order. Two quick sorts take less time than one that is stable.
    order = np.sort(np.cumsum(is_new_hash) << 32 | order) & (2**32 - 1)
    return order, is_new_hash | is_new(item[order])


def _any_within(flags: NDArray[np.bool_], width: int) -> NDArray[np.bool_]:
    """Whether any of the `width` flags from each position on is set."""
    counts = edges_of(np.pad(flags, (0, width)).astype(np.int64))
    return counts[width : width + len(flags)] > counts[: len(flags)]


def _rarest(sharers: Ints, starts: Ints, counts: Ints) -> Ints:
    """In each range of words, the one with the fewest sharers."""
    at = np.repeat(starts, counts) + ranges(counts)
    order = np.lexsort((sharers[at], np.repeat(starts, counts)))
    return at[order][edges_of(counts)[:-1]]
