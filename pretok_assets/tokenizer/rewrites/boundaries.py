"""Encode again wherever splitting the text into words changed the ids.

A sequence of tokens is the BPE encoding of its text if and only if each adjacent pair is the
encoding of that pair's text. (The first merge to cross a boundary between two tokens would also
cross it without the other tokens.) Pairs within a word already pass this test. So only pairs that
meet at characters which the scanner may split, and which some merge joins, are tested. Around a
pair that fails, the text is encoded again, out to the nearest boundaries that no merge crosses.
"""

import operator
import unicodedata
from array import array
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pretok_assets.tokenizer.encoded import Encoded
from pretok_assets.tokenizer.rewrites.pieces import BYTE_PIECES, SPACE, Pieces

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""Qwen3.5's pattern. Of those that fastokens has a scanner for, it keeps the most words whole."""

_NEVER_PARTED = {("letter", "letter"), ("sign", "sign"), ("space", "letter"), ("space", "sign")}
_KINDS = {"L": "letter", "M": "letter", "P": "sign", "S": "sign"}
_UNCROSSED, _INSIDE_A_WORD, _DOUBTFUL = range(3)
"""The kinds of boundary between two characters: no merge crosses it; a merge does, but the scanner
never splits there; or a merge crosses it and the scanner may split there."""
_NO_TEXT, _ANY_OTHER = range(2)
_ID_BYTES = 4
_SHORT_BYTES, _STRETCHES_REMEMBERED = 16 * _ID_BYTES, 2**17


class WordBoundaries:
    def __init__(self, pieces: Pieces, size: int) -> None:
        """`size` includes the aliases. Like byte tokens, they have no text here and never merge."""
        self._model, self._texts = pieces.model, [""] * size
        for piece, id_ in pieces.vocabulary.items():
            self._texts[id_] = piece
        for piece in BYTE_PIECES:
            self._texts[pieces.vocabulary[piece]] = ""
        self._kinds, numbers = _tabulate_kinds({a[-1] + b[0] for a, b in pieces.merges})
        last = np.array([numbers.get(text[-1:], _ANY_OTHER) for text in self._texts], np.int32)
        first = np.array([numbers.get(text[:1], _ANY_OTHER) for text in self._texts], np.int32)
        self._row_start, self._column = last * len(self._kinds), first
        self._merge_short = lru_cache(_STRETCHES_REMEMBERED)(self._merge_afresh)

    def repair(self, encoded: Encoded) -> Encoded:
        kinds = self._find_kinds(encoded)
        if not len(broken := self._find_broken(encoded, np.flatnonzero(kinds == _DOUBTFUL))):
            return encoded
        uncrossed = np.flatnonzero(kinds == _UNCROSSED)
        after = np.unique(uncrossed.searchsorted(broken))
        starts, stops = uncrossed[after - 1], uncrossed[after]
        # As bytes, the stretches are cheap to slice, to look up and to join.
        raw, edges = encoded.ids.tobytes(), np.column_stack([starts, stops]).ravel() * _ID_BYTES
        parts = [raw[start:stop] for start, stop in pairwise([0, *edges.tolist(), len(raw)])]
        parts[1::2] = mended = self._merge(parts[1::2])
        gains = np.fromiter(map(len, mended), np.int64) // _ID_BYTES - (stops - starts)
        ids = np.frombuffer(b"".join(parts), np.uint32)
        return Encoded(ids, encoded.lengths_after(starts, gains))

    def _find_kinds(self, encoded: Encoded) -> NDArray[np.uint8]:
        """Classify the boundary before each id, and the one after the last."""
        cells = self._row_start.take(encoded.ids[:-1]) + self._column.take(encoded.ids[1:])
        kinds = np.full(len(encoded.ids) + 1, _UNCROSSED, np.uint8)
        kinds[1:-1] = self._kinds.take(cells)
        kinds[encoded.ends] = _UNCROSSED
        return kinds

    def _find_broken(self, encoded: Encoded, doubtful: NDArray[np.intp]) -> NDArray[np.intp]:
        neighbours = np.column_stack([encoded.ids[doubtful - 1], encoded.ids[doubtful]])
        distinct, which = np.unique(neighbours.view(np.uint64).ravel(), return_inverse=True)
        pairs = distinct.view(f"V{2 * _ID_BYTES}").tolist()
        is_broken = np.fromiter(map(operator.ne, self._merge(pairs), pairs), bool)
        return doubtful.compress(is_broken[which])

    def _merge(self, stretches: list[bytes]) -> list[bytes]:
        """Encode the text of each stretch of ids again, with the publisher's merges."""
        short, afresh = self._merge_short, self._merge_afresh
        return [short(ids) if len(ids) <= _SHORT_BYTES else afresh(ids) for ids in stretches]

    def _merge_afresh(self, ids: bytes) -> bytes:
        text = "".join([self._texts[id_] for id_ in array("I", ids)])
        return array("I", [token.id for token in self._model.tokenize(text)]).tobytes()


def _tabulate_kinds(joined: set[str]) -> tuple[NDArray[np.uint8], dict[str, int]]:
    """Build the table of boundary kinds for pairs of characters, and each character's index.

    To keep it small, the characters that are neither ASCII nor in a doubtful pair share one index.
    """
    doubtful = {pair for pair in joined if (_kind(pair[0]), _kind(pair[1])) not in _NEVER_PARTED}
    own = {SPACE, *map(chr, range(128)), *"".join(doubtful)}
    numbers = {"": _NO_TEXT} | {each: n for n, each in enumerate(own, _ANY_OTHER + 1)}
    kinds = np.full((len(numbers) + 1,) * 2, _UNCROSSED, np.uint8)
    for pairs, kind in ((joined, _INSIDE_A_WORD), (doubtful, _DOUBTFUL)):
        for pair in pairs:
            kinds[numbers.get(pair[0], _ANY_OTHER), numbers.get(pair[1], _ANY_OTHER)] = kind
    return kinds, numbers


@cache
def _kind(character: str) -> str | None:
    return "space" if character == SPACE else _KINDS.get(unicodedata.category(character)[0])
