"""Rewrite a Llama 2 style tokenizer, as Mistral 7B and Gemma also use, as a byte-level BPE.

New merges, ranked before all others, assemble each known character from its bytes. After that the
publisher's merges see the same input as before. The partial merges of an unknown character are
mapped back to its byte tokens. The publisher does not split text into words, but the rewrite does,
so `WordBoundaries` undoes every split that changed the ids.
Cost: Chinese and Japanese, which have few repeated words to cache, can take twice as long.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pretok_assets.tokenizer.encoded import Encoded
from pretok_assets.tokenizer.reference import Reference
from pretok_assets.tokenizer.rewrites.aliases import Aliases
from pretok_assets.tokenizer.rewrites.boundaries import WORDS, WordBoundaries
from pretok_assets.tokenizer.rewrites.pieces import BYTE_PIECES, SPACE, Pieces, Prefix, read_pieces
from pretok_assets.tokenizer.rewrites.rewrite import (
    BYTE_LEVEL,
    Engine,
    Json,
    Rewrite,
    write_definition,
)

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
ALPHABET = [chr(b if b in _PRINTABLE else 256 + _UNPRINTABLE.index(b)) for b in range(256)]
"""The letter that a byte-level vocabulary writes for each byte."""
# These separators encode to the bytes 0xFE and 0xFF, which never occur in UTF-8.
_BETWEEN_HALVES, _BETWEEN_PIECES = "\udcfe", "\udcff"

# The scanner needs real spaces. It would also split "'string" after "'s", so an apostrophe is
# respelled as `▁`, which is free once every `▁` in the text has become a space.
_RESPELLINGS = {SPACE: " ", "'": SPACE}
_NORMALIZERS = [
    {"type": "Replace", "pattern": {"String": old}, "content": new}
    for old, new in _RESPELLINGS.items()
]
# A token with a real space can match no text, so it only needs a spelling that is unique.
_RESPELL = str.maketrans(_RESPELLINGS | {" ": "'"})
_PREFIXERS: dict[Prefix, list[Json]] = {
    "part": [{"type": "Prepend", "prepend": " "}],
    "bare part": [{"type": "Replace", "pattern": {"Regex": r"\A ?"}, "content": " "}],
}
_SPLIT = {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated", "invert": False}
_SPLITTER = {"type": "Sequence", "pretokenizers": [_SPLIT, BYTE_LEVEL | {"use_regex": False}]}


def as_byte_level(reference: Reference) -> Rewrite | None:
    if not (pieces := read_pieces(reference)):
        return None
    model, meanings = _byte_level_model(pieces)
    # Merges can also produce an added token's id. Added tokens get aliases, so that the repair can
    # tell the two cases apart.
    first_added = len(model["vocab"])
    added = [token | {"id": id_} for id_, token in enumerate(pieces.added, first_added)]
    meanings += [[token["id"]] for token in pieces.added]
    restorer = _Restorer(
        pieces.prefix,
        pieces.vocabulary[SPACE],
        first_added,
        WordBoundaries(pieces, first_added + len(added)),
        Aliases(len(pieces.vocabulary), meanings),
    )
    normalizers = _NORMALIZERS + _PREFIXERS.get(pieces.prefix, [])
    definition = write_definition(model, added, normalizers, _SPLITTER)
    return Rewrite(definition, "as a byte-level BPE", restorer.encode)


def _byte_level_model(pieces: Pieces) -> tuple[Json, list[list[int]]]:
    """Return the byte-level model, and the byte tokens that each of its new ids stands for."""
    names = _spell_all(pieces.vocabulary)
    vocabulary = dict(zip(names, pieces.vocabulary.values(), strict=True))
    byte_ids = {letter: vocabulary[p] for letter, p in zip(ALPHABET, BYTE_PIECES, strict=True)}
    for letter, piece in zip(ALPHABET, BYTE_PIECES, strict=True):
        if letter not in vocabulary:
            vocabulary[letter] = vocabulary.pop(piece)

    characters = _spell_all(piece for piece in pieces.vocabulary if len(piece) == 1)
    starts = dict.fromkeys(name[:end] for name in characters for end in range(2, len(name) + 1))
    partial = [start for start in starts if start not in vocabulary]
    vocabulary |= {start: id_ for id_, start in enumerate(partial, len(vocabulary))}
    merges = [f"{start[:-1]} {start[-1]}" for start in starts]
    merges += _spell_all(map(_BETWEEN_HALVES.join, pieces.merges))
    meanings = [[byte_ids[letter] for letter in start] for start in partial]
    return {"type": "BPE", "vocab": vocabulary, "merges": merges}, meanings


def _spell_all(pieces: Iterable[str]) -> list[str]:
    """Spell pieces in the byte-level alphabet, all in one string since Gemma has 800,000."""
    text = _BETWEEN_PIECES.join(pieces).translate(_RESPELL)
    letters = [*ALPHABET[:-2], " ", "\n"]
    return text.encode(errors="surrogateescape").decode("latin-1").translate(letters).split("\n")


@dataclass(frozen=True)
class _Restorer:
    """Restores the publisher's ids, with the steps that a `tokenizer.json` cannot express."""

    prefix: Prefix
    space_id: int
    first_added: int
    boundaries: WordBoundaries
    aliases: Aliases

    def encode(self, engine: Engine, texts: list[str]) -> Encoded:
        if self.prefix == "text":
            encoded = engine([text and " " + text for text in texts])
        elif self.prefix == "bare text":
            encoded = self._encode_with_spaces(engine, texts)
        else:
            encoded = engine(texts)
        return self.aliases.resolve(self.boundaries.repair(encoded))

    def _encode_with_spaces(self, engine: Engine, texts: list[str]) -> Encoded:
        """Put a space before each text, then remove it where the ids show an added token first."""
        is_spaced = np.array([text[:1] not in ("", " ", SPACE) for text in texts], bool)
        encoded = engine([" " + t if s else t for t, s in zip(texts, is_spaced, strict=True)])
        starts = (encoded.ends - encoded.lengths)[is_spaced & (encoded.lengths > 1)]
        is_alone = encoded.ids[starts] == self.space_id
        spare = starts[is_alone & (encoded.ids[starts + 1] >= self.first_added)]
        if not len(spare):
            return encoded
        return Encoded(
            np.delete(encoded.ids, spare), encoded.lengths_after(spare, -np.ones_like(spare))
        )
