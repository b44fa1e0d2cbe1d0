"""Texts as flat arrays of word hashes, and their n-grams. No Python object is made for a word.

Words are lower-cased, and lose their accents and apostrophes. Any other punctuation separates
words, like a space. In a script that is written without spaces, each character is a word.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pretok_assets.store.tokens import Ints, edges_of

Hashes = NDArray[np.uint64]
# Apostrophes, then the accents of Latin, Greek, Cyrillic, Hebrew and Arabic, then invisible marks.
_LEFT_OUT = re.compile(
    "['\u2019\u02bc\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u0670"
    "\xad\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff]"
)
# Thai, Lao, Myanmar, Khmer, the kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
_FITS_IN_CACHE = 2**18
_LONGEST_IN_NUMPY = 64
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
_ODD = 0x9E3779B97F4A7C15


def _fold(character: str) -> bytes:
    bare = _LEFT_OUT.sub("", unicodedata.normalize("NFKD", character).casefold())
    folded = ""
    for each in unicodedata.normalize("NFC", bare):
        # Count unassigned code points as letters, except in the emoji blocks. Unicode nearly always
        # assigns them that way, so newer versions give the same words.
        category, is_emoji = unicodedata.category(each), "\U0001f000" <= each <= "\U0001faff"
        is_letter = (category[0] in "LNM" or category == "Cn") and not is_emoji
        folded += " " if not is_letter else f" {each} " if _UNSPACED.match(each) else each
    return folded.encode()


class _Folder:
    """Normalizes text, and caches the result for each character when it first meets it."""

    def __init__(self) -> None:
        self._slots = np.full(0x110000, -1, np.int32)
        self._folded = pa.array([], pa.binary())
        self._ascii = b"".join(_fold(chr(code)) or b" " for code in range(128)).ljust(256)

    def fold(self, text: bytes) -> bytes:
        if text.isascii():
            return text.translate(self._ascii, b"'")
        whole = unicodedata.normalize("NFC", text.decode())
        starts = range(0, len(whole), _FITS_IN_CACHE)
        return b"".join(self._fold_any(whole[start : start + _FITS_IN_CACHE]) for start in starts)

    def _fold_any(self, text: str) -> memoryview:
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        if (slots := self._slots.take(codes)).min() < 0:
            new = np.unique(codes[slots < 0])
            learnt = pa.array([_fold(chr(code)) for code in new.tolist()], pa.binary())
            self._folded = pa.concat_arrays([self._folded, learnt])
            self._slots[new] = np.arange(len(self._folded) - len(new), len(self._folded))
            slots = self._slots.take(codes)
        _, offsets, content = self._folded.take(slots).buffers()
        return memoryview(content)[: np.frombuffer(offsets, np.int32)[len(slots)]]


_folder = lru_cache(maxsize=8)(lambda thread: _Folder())


@dataclass(frozen=True)
class Words:
    hashes: Hashes
    edges: Ints
    """The index at which each text's words start, followed by the total number of words."""

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Words":
        folded = list(map(_folder(threading.get_ident()).fold, texts))
        starts = edges_of(np.array([len(text) + 1 for text in folded], np.int64))
        hashes, edges = [np.empty(0, np.uint64)], np.zeros_like(starts)
        for offset, piece in _pieces(b" ".join(folded)):
            first, own = _hash_words(piece)
            edges += first.searchsorted(starts - offset)
            hashes.append(own)
        return cls(np.concatenate(hashes), edges)

    def ngrams(self, n: int) -> tuple[Hashes, Ints]:
        """Return the n-grams inside each text, repeats included, and the edges between texts."""
        counts = np.maximum(np.diff(self.edges) - n + 1, 0)
        is_inside = np.ones(max(len(self.hashes) - n + 1, 0), bool)
        across = (self.edges[1:, None] - np.arange(1, n)).ravel()
        is_inside[across[(across >= 0) & (across < len(is_inside))]] = False
        return self.runs(n)[is_inside], edges_of(counts)

    def runs(self, n: int, at: Ints | None = None) -> Hashes:
        """Hash the n words at each position in `at`, or at all positions, ignoring text ends."""
        count = max(len(self.hashes) - n + 1, 0) if at is None else len(at)
        hashes = np.zeros(count, np.uint64)
        for step in range(n):
            hashes += self.hashes[step : step + count] if at is None else self.hashes[at + step]
            hashes *= _ODD
        return hashes


def text_bytes(texts: pa.RecordBatch) -> list[bytes]:
    return list(texts["text"].view(pa.binary()).to_pylist())


def scramble(values: Hashes) -> Hashes:
    values = (values ^ (values >> 32)) * 0xD6E8FEB86659FD93
    values ^= values >> 32
    values *= 0xD6E8FEB86659FD93
    values ^= values >> 32
    return values


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Return the sorted distinct values, several times as fast as `np.unique`."""
    values = np.sort(values)
    return values[np.concatenate([[True], values[1:] != values[:-1]])] if len(values) else values


def _pieces(line: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(line):
        stop = line.find(b" ", start + _FITS_IN_CACHE) + 1 or len(line)
        yield start, line[start:stop]
        start = stop


def _hash_words(piece: bytes) -> tuple[Ints, Hashes]:
    """Where each word starts, and its hash. Words are taken eight bytes at a time."""
    padded = b" " + piece + b" " * 8
    is_letter = np.frombuffer(padded, np.uint8) != ord(" ")
    ends = np.flatnonzero(is_letter[1:] != is_letter[:-1])
    starts, lengths = ends[0::2], ends[1::2] - ends[0::2]
    eights: Hashes = np.ndarray(len(piece) + 1, "<u8", padded, offset=1, strides=(1,))
    hashes = scramble(eights[starts] & _FIRST_BYTES[np.minimum(lengths, 8)])
    longer = np.flatnonzero(lengths > 8)
    for done in range(8, _LONGEST_IN_NUMPY, 8):
        if not len(longer):
            break
        more = eights[starts[longer] + done] & _FIRST_BYTES[np.minimum(lengths[longer] - done, 8)]
        hashes[longer] = scramble(hashes[longer] ^ more)
        longer = longer[lengths[longer] > done + 8]
    for word in longer.tolist():
        hashes[word] = xxhash.xxh3_64_intdigest(piece[starts[word] : starts[word] + lengths[word]])
    return starts, hashes
