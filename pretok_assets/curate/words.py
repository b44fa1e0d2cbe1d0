"""Texts as flat arrays of word hashes, and their n-grams. No Python object is made for a word.

Operators separate words as spaces do. They are hashed apart from the words, as their *signs*.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pretok_assets.curate.folding import OPERATOR_BYTES, folded
from pretok_assets.store.tokens import Ints, edges_of, ranges

Hashes = NDArray[np.uint64]
_FITS_IN_CACHE = 2**18
_LONGEST_IN_NUMPY = 64
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
_ODD = 0x9E3779B97F4A7C15
_SPACE, _OPERATOR, _DIGIT, _LETTER = range(4)
_NO_WORD = re.compile(b"[%c%c]" % (_SPACE, _OPERATOR))
_KINDS = np.full(256, _LETTER, np.uint8)
_KINDS[list(b" (")], _KINDS[list(b"0123456789")] = _SPACE, _DIGIT
_KINDS[list(OPERATOR_BYTES)] = _OPERATOR


@dataclass(frozen=True)
class WordHashes:
    hashes: Hashes
    edges: Ints
    """The index at which each text's words start, followed by the total number of words."""
    signs: Hashes
    """The hash of the operators before each word, or 0."""
    last_signs: Hashes
    """The hash of the operators after each text's last word, or 0."""

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "WordHashes":
        texts = list(map(folded, texts))
        starts = 1 + edges_of(np.array([len(text) + 1 for text in texts], np.int64))
        line = b" ".join([b"", *texts, b" " * 8])
        kinds, signs = np.frombuffer(line.translate(_KINDS.data), np.uint8), _Signs()
        hashes, edges = [np.empty(0, np.uint64)], np.zeros_like(starts)
        for start, stop in _pieces(kinds):
            first, own = _hash_words(line, kinds, start, stop)
            at, codes = _operators(line, kinds, start, stop)
            # Each text has a gap before each word, and one after its last.
            signs.add(
                edges[-1] + first.searchsorted(at) + starts[1:].searchsorted(at, "right"), codes
            )
            edges += first.searchsorted(starts)
            hashes.append(own)
        by_gap, last = signs.by_gap(edges[-1] + len(texts)), edges[1:] + np.arange(len(texts))
        return cls(np.concatenate(hashes), edges, np.delete(by_gap, last), by_gap[last])

    def signed(self) -> "WordHashes":
        """The words with their signs hashed into them."""
        hashes, has_words = self.hashes + self.signs, np.diff(self.edges) > 0
        hashes[self.edges[1:][has_words] - 1] += self.last_signs[has_words] * _ODD
        return replace(self, hashes=hashes)

    def ngrams(self, n: int) -> tuple[Hashes, Ints]:
        """Return the n-grams inside each text, repeats included, and the edges between texts."""
        counts = np.maximum(np.diff(self.edges) - n + 1, 0)
        is_inside = np.ones(max(len(self.hashes) - n + 1, 0), bool)
        across = (self.edges[1:, None] - np.arange(1, n)).ravel()
        is_inside[across[(across >= 0) & (across < len(is_inside))]] = False
        return self.runs(n)[is_inside], edges_of(counts)

    def runs(self, n: int, start: int = 0, stop: int | None = None) -> Hashes:
        """Hash each n consecutive words in a range, ignoring the ends of texts."""
        words = self.hashes[start:stop]
        hashes = np.zeros(max(len(words) - n + 1, 0), np.uint64)
        for step in range(n):
            hashes += words[step : step + len(hashes)]
            hashes *= _ODD
        return hashes


class _Signs:
    """Hashes the operators of each gap between words, even if they come in several pieces."""

    def __init__(self) -> None:
        self._sums: list[tuple[Ints, Hashes]] = []
        self._last_gap = self._in_last_gap = -1

    def add(self, gaps: Ints, codes: Hashes) -> None:
        if len(runs := np.flatnonzero(is_new(gaps))):
            positions = ranges(np.diff(runs, append=len(gaps)))
            positions[gaps == self._last_gap] += self._in_last_gap
            self._last_gap, self._in_last_gap = gaps[-1], positions[-1] + 1
            self._sums.append((gaps[runs], np.add.reduceat(positioned(codes, positions), runs)))

    def by_gap(self, count: int) -> Hashes:
        signs = np.zeros(count, np.uint64)
        for gaps, sums in self._sums:
            signs[gaps] += sums
        return signs


def text_bytes(texts: pa.Array) -> list[bytes]:
    return list(texts.view(pa.binary()).to_pylist())


def digests(values: Hashes, lengths: Ints) -> Hashes:
    """Hash each of the sequences that lie end to end in `values`. None may be empty."""
    return np.add.reduceat(positioned(values, ranges(lengths)), edges_of(lengths)[:-1])


def positioned(values: Hashes, positions: Ints) -> Hashes:
    """Hash each value with its position, so that a sum of them depends on their order."""
    return scramble(values + (positions + 1).astype(np.uint64) * _ODD)


def scramble(values: Hashes) -> Hashes:
    values = (values ^ (values >> 32)) * 0xD6E8FEB86659FD93
    values ^= values >> 32
    values *= 0xD6E8FEB86659FD93
    values ^= values >> 32
    return values


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Return the sorted distinct values, several times as fast as `np.unique`."""
    values = np.sort(values)
    return values[is_new(values)]


def is_new(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value differs from the one before it."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def _pieces(kinds: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """Ranges that start and stop at bytes that are in no word."""
    start, end = 0, len(kinds) - 1
    while start < end:
        found = _NO_WORD.search(kinds.data, start + _FITS_IN_CACHE)
        yield start, (start := found.start() if found else end)


def _operators(line: bytes, kinds: NDArray[np.uint8], start: int, stop: int) -> tuple[Ints, Hashes]:
    """Where each operator is, and its byte. A hyphen in a word or an exclamation mark is none."""
    at, text = start + np.flatnonzero(kinds[start:stop] == _OPERATOR), np.frombuffer(line, np.uint8)
    codes, after = text[at], text[at + 1]
    is_hyphen = (codes == ord("-")) & (kinds[at - 1] == _LETTER) & (kinds[at + 1] == _LETTER)
    negates = (kinds[at + 1] >= _DIGIT) | (after == ord("=")) | (after == ord("("))
    counts = ~is_hyphen & ((codes != ord("!")) | negates)
    return at[counts], codes[counts].astype(np.uint64)


def _hash_words(
    line: bytes, kinds: NDArray[np.uint8], start: int, stop: int
) -> tuple[Ints, Hashes]:
    """Where each word starts, and its hash. Words are taken eight bytes at a time."""
    is_letter = kinds[start : stop + 1] >= _DIGIT
    ends = start + 1 + np.flatnonzero(is_letter[1:] != is_letter[:-1])
    starts, lengths = ends[0::2], ends[1::2] - ends[0::2]
    eights: Hashes = np.ndarray(len(line) - 7, "<u8", line, strides=(1,))
    hashes = scramble(eights[starts] & _FIRST_BYTES[np.minimum(lengths, 8)])
    longer = np.flatnonzero(lengths > 8)
    for done in range(8, _LONGEST_IN_NUMPY, 8):
        if not len(longer):
            break
        more = eights[starts[longer] + done] & _FIRST_BYTES[np.minimum(lengths[longer] - done, 8)]
        hashes[longer] = scramble(hashes[longer] ^ more)
        longer = longer[lengths[longer] > done + 8]
    for word in longer.tolist():
        hashes[word] = xxhash.xxh3_64_intdigest(line[starts[word] : starts[word] + lengths[word]])
    return starts, hashes
