"""Ids past the end of a vocabulary, each of which stands for one or more real ids."""

from collections.abc import Sequence

import numpy as np

from pretok_assets.tokenizer.encoded import Encoded


class Aliases:
    def __init__(self, first: int, meanings: Sequence[Sequence[int]]) -> None:
        """The id `first + n` stands for `meanings[n]`."""
        self._first = first
        self._lengths = np.array([len(ids) for ids in meanings], np.int64)
        self._meanings = np.zeros((len(meanings), self._lengths.max(initial=1)), np.uint32)
        for row, ids in zip(self._meanings, meanings, strict=True):
            row[: len(ids)] = ids

    def resolve(self, encoded: Encoded) -> Encoded:
        positions = np.flatnonzero(encoded.ids >= self._first)
        if not len(positions):
            return encoded
        ids, aliases = encoded.ids.copy(), encoded.ids[positions] - self._first
        ids[positions] = self._meanings[aliases, 0]
        is_long = self._lengths[aliases] > 1
        if not is_long.any():
            return Encoded(ids, encoded.lengths)
        positions, aliases = positions[is_long], aliases[is_long]
        tails, gains = self._meanings[aliases, 1:], self._lengths[aliases] - 1
        gained = tails[np.arange(tails.shape[1]) < gains[:, None]]
        ids = np.insert(ids, np.repeat(positions + 1, gains), gained)
        return Encoded(ids, encoded.lengths_after(positions, gains))
