"""Find a document's near-duplicate in a crowd: many kept documents that all resemble it.

Filled-in copies of one form are such a crowd. They share most bands, and MinHash is too coarse to
rank them. So each member also gets odd sketches (Mitzenmacher, Pagh and Pham, 2014), in which every
5-gram flips one bit. Shared 5-grams cancel out, so two sketches differ in at most as many bits as
the texts differ in 5-grams, and in nearly that many when the texts are close.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pretok_assets.curate.words import Hashes, scramble
from pretok_assets.store.tokens import Ints

_SKETCHES, _BITS = 4, 2048


class Crowd:
    """The most recent members of a component's crowds, in a ring buffer of 1 kB for each.

    `zeros` makes an array of a type and a length, which need not be in memory.
    """

    def __init__(self, threshold: float, members: int, zeros: Callable[[Any, int], Any]) -> None:
        words = _SKETCHES * _BITS // 64
        self._sketches = zeros(np.uint64, words * members).reshape(_SKETCHES, -1, members)
        self._documents, self._sizes = zeros(np.int64, 2 * members).reshape(2, members)
        self._joined = 0
        self._share_that_may_differ = (1 - threshold) / (1 + threshold) + 1e-12

    def clear(self) -> None:
        self._joined = 0

    def add(self, document: int, shingles: Hashes) -> None:
        slot = self._joined % len(self._sizes)
        self._sketches[:, :, slot] = _odd_sketches(shingles)
        self._documents[slot], self._sizes[slot] = document, len(shingles)
        self._joined += 1

    def likeliest(self, shingles: Hashes) -> Ints:
        """Every member that may reach the threshold with this text, the likeliest first."""
        own, sizes = _odd_sketches(shingles)[:, :, None], self._sizes[: self._joined]
        allowed = self._share_that_may_differ * (sizes + len(shingles))
        # The first sketch alone rules out most members.
        first = _differing_bits(self._sketches[0, :, : self._joined], own[0])
        slots = np.flatnonzero(np.maximum(first, abs(sizes - len(shingles))) <= allowed)
        others = _differing_bits(self._sketches[1:].take(slots, axis=2), own[1:])
        differing, allowed = np.vstack([first[slots], others]), allowed[slots]
        at_threshold = _BITS / 2 * (1 - np.exp(-2 * allowed / _BITS))
        order = np.argsort(differing.mean(axis=0) - at_threshold, kind="stable")
        is_possible = differing.max(axis=0) <= allowed
        return np.asarray(self._documents[slots[order[is_possible[order]]]])


def _odd_sketches(shingles: Hashes) -> Hashes:
    drawn = scramble(shingles)
    bits = ((drawn >> 16 * number) % _BITS for number in range(_SKETCHES))
    flips = np.array([np.bincount(each.view(np.int64), minlength=_BITS) for each in bits])
    return np.packbits(flips & 1, axis=1).view(np.uint64)


def _differing_bits(theirs: Hashes, own: Hashes) -> Ints:
    return np.asarray(np.bitwise_count(theirs ^ own).sum(axis=-2, dtype=np.uint16))
