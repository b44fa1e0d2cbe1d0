"""Find the texts that hold half of a benchmark item's n-grams.

As a quick filter, every eight consecutive words of a text are looked up in a table of the n-grams'
anchors. A hit counts only once the whole n-gram's hash is found.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.curate.contamination.items import FEWEST_WORDS, hashes_at
from pretok_assets.curate.folding import unescaped
from pretok_assets.curate.words import Hashes, WordHashes, distinct, is_new
from pretok_assets.store.tokens import Ints, ranges

_MAX_SLOT_BITS = 26
_STEP = 2**17


def words_to_search(texts: list[bytes]) -> WordHashes:
    return WordHashes.of(list(map(unescaped, texts)))


@dataclass(frozen=True)
class Index:
    hashes: Hashes
    """The hash of every n-gram, sorted. `items` has the item that each belongs to."""
    items: NDArray[np.int32]
    needed: Ints
    """Each item's number of n-grams."""
    anchors: NDArray[np.uint32]
    """Sorted, with a row of `extents` for each: the words before it, and in its n-gram."""
    extents: NDArray[np.int32]
    is_anchor: NDArray[np.bool_]
    """Indexed by an anchor's upper bits."""

    @classmethod
    def of(cls, ngrams: pa.Table) -> "Index":
        hashes, anchors, before, words, items = (column.to_numpy() for column in ngrams.columns)
        bits = min(_MAX_SLOT_BITS, (16 * len(hashes) + 1).bit_length())
        is_anchor = np.zeros(2**bits, bool)
        is_anchor[anchors >> (32 - bits)] = True
        # One key sorts several times as fast as three, and a repeat that it misses does no harm.
        order = np.argsort(anchors.astype(np.uint64) << 32 | (before << 16 ^ words).view(np.uint32))
        order = order[is_new(anchors[order]) | is_new(before[order]) | is_new(words[order])]
        probes = anchors[order], np.column_stack((before[order], words[order])), is_anchor
        order = np.argsort(hashes, kind="stable")
        return cls(hashes[order], items[order], np.bincount(items), *probes)

    def leaks(self, words: WordHashes) -> tuple[Ints, Ints, NDArray[np.float64]]:
        """Find each leak: the text, the item, and the share of the item's n-grams in the text."""
        hits = [np.empty(0, np.int64)]
        for start in range(0, len(words.hashes) if len(self.hashes) else 0, _STEP):
            for text, first, _, _ in self._hits(words, start):
                hits.append(distinct((text << 32) + first))
        found = distinct(np.concatenate(hits))
        text, first = found >> 32, found & (2**32 - 1)
        which, ngram = _equal(self.hashes, self.hashes[first])
        pairs, held = np.unique((text[which] << 32) + self.items[ngram], return_counts=True)
        shares = held / self.needed[pairs & (2**32 - 1)]
        return pairs[shares >= 0.5] >> 32, pairs[shares >= 0.5] & (2**32 - 1), shares[shares >= 0.5]

    def places(self, words: WordHashes) -> Iterator[tuple[NDArray[np.int32], Ints, Ints]]:
        """Find every n-gram in a text: its item, its first word and its last."""
        for start in range(0, len(words.hashes), _STEP):
            for _, first, at, count in self._hits(words, start):
                which, ngram = _equal(self.hashes, self.hashes[first])
                yield self.items[ngram], at[which], (at + count - 1)[which]

    def _hits(self, words: WordHashes, start: int) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
        """Find the n-grams whose anchors start within `_STEP` words after `start`.

        A hit has its text, its first index in `hashes`, its first word and its number of words.
        """
        runs = words.runs(FEWEST_WORDS, start, start + _STEP + FEWEST_WORDS - 1)
        slots = runs >> (65 - len(self.is_anchor).bit_length())
        positions = np.flatnonzero(self.is_anchor.take(slots.view(np.int64)))
        positions = positions[
            np.argsort(runs[positions])
        ]  # sorted keys are looked up several times as fast
        which, probe = _equal(self.anchors, (runs[positions] >> 32).astype(np.uint32))
        text = words.edges.searchsorted(start + positions[which], "right") - 1
        before, count = self.extents[probe].astype(np.int64).T
        at = start + positions[which] - before
        fits = (at >= words.edges[text]) & (at + count <= words.edges[text + 1])
        text, at, count = text[fits], at[fits], count[fits]
        for with_signs in (False, True):
            hashes = hashes_at(words, at, count, with_signs=with_signs)
            first = self.hashes.searchsorted(hashes)
            found = np.flatnonzero(self.hashes.take(first, mode="clip") == hashes)
            yield text[found], first[found], at[found], count[found]


def _equal(ordered: NDArray[Any], keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """The index of the key and of the value, for each pair that is equal."""
    first = ordered.searchsorted(keys)
    found = np.flatnonzero(ordered.take(first, mode="clip") == keys)
    counts = ordered.searchsorted(keys[found], "right") - first[found]
    return np.repeat(found, counts), np.repeat(first[found], counts) + ranges(counts)
