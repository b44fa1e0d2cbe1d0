"""The bytes of each token, and where a text's tokens lie in it. fastokens gives no offsets."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import models

from pretok_assets.tokenizer.reference import JsonReference, Reference
from pretok_assets.tokenizer.rewrites.byte_level import ALPHABET
from pretok_assets.tokenizer.rewrites.pieces import BYTE_PIECES, SPACE

Offsets = NDArray[np.int64]


@lru_cache(maxsize=2)
def spellings(reference: Reference) -> pa.Array:
    """The bytes of each id. Unlike decoding, this is right for a part of a character."""
    vocabulary, added = reference.vocabulary(), set(reference.added)
    tokenizer = reference.tokenizer if isinstance(reference, JsonReference) else None
    is_byte_level = tokenizer and "ByteLevel" in repr(tokenizer.decoder)
    drops_spaces = tokenizer and isinstance(tokenizer.model, models.WordPiece | models.WordLevel)
    letters = {ord(letter): byte for byte, letter in enumerate(ALPHABET)}
    fallbacks = {piece: bytes([byte]) for byte, piece in enumerate(BYTE_PIECES)}
    spelled = [b""] * (max(vocabulary.values()) + 1)
    for piece, id_ in vocabulary.items():
        if piece in added:
            spelled[id_] = piece.encode()
        elif is_byte_level:
            spelled[id_] = piece.translate(letters).encode("latin-1", "replace")
        elif drops_spaces:
            spelled[id_] = f" {piece}".removeprefix(" ##").encode()
        else:
            spelled[id_] = fallbacks.get(piece) or piece.replace(SPACE, " ").encode()
    return pa.array(spelled, pa.large_binary())


def spell(ids: NDArray[Any], reference: Reference) -> tuple[bytes, Offsets]:
    """The text of some ids, with the byte at which each starts, and then the end."""
    pieces = spellings(reference).take(ids)
    _, bounds, content = pieces.buffers()
    edges = np.frombuffer(bounds, np.int64, len(pieces) + 1)
    return content[: edges[-1]].to_pybytes(), edges


def encode_with_offsets(text: str, reference: JsonReference) -> tuple[list[int], Offsets, Offsets]:
    """The ids, and the bytes at which each starts and stops. This is fifty times as slow."""
    encoding = reference.tokenizer.encode(text, add_special_tokens=False)
    data = np.frombuffer(text.encode() + b" ", np.uint8)
    characters = np.flatnonzero(data & 0xC0 != 0x80)
    starts, stops = characters[np.array(encoding.offsets, np.int64).reshape(-1, 2).T]
    return encoding.ids, starts, stops


def tokens_at(starts: Offsets, stops: Offsets, offsets: Offsets) -> Offsets:
    """For each pair of byte offsets, the range of the tokens that overlap it."""
    pairs = stops.searchsorted(offsets[0::2], "right"), starts.searchsorted(offsets[1::2])
    return np.column_stack(pairs).ravel()
