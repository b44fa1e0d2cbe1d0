"""The length of each token in bytes, from the tokenizer's own file, for bits per byte.

The lengths come from the vocabulary. Decoding would be wrong for a part of a character.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok_assets.store.split import SealedSplit

_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")


def token_bytes(split: SealedSplit) -> NDArray[np.int64]:
    record, definition = split.tokenizer, split.read_tokenizer()
    read = _of_sentencepiece if record.get("file") == "tokenizer.model" else _of_json
    lengths = np.zeros(record["vocab_size"], np.int64)
    for id_, length in read(definition):
        lengths[id_] = length
    lengths[[id_ for key in ("eos_id", "bos_id") if (id_ := record[key]) is not None]] = 0
    return lengths


def _of_json(definition: bytes) -> Iterator[tuple[int, int]]:
    tokenizer = json.loads(definition)
    model, is_byte_level = tokenizer["model"], _is_byte_level(tokenizer["pre_tokenizer"])
    vocabulary = model["vocab"]
    if isinstance(vocabulary, list):  # a Unigram model lists each piece with its score
        vocabulary = {piece: id_ for id_, (piece, _) in enumerate(vocabulary)}
    for piece, id_ in vocabulary.items():
        piece = piece.removeprefix(model.get("continuing_subword_prefix") or "")
        piece = piece.removesuffix(model.get("end_of_word_suffix") or "")
        yield id_, len(piece) if is_byte_level else _bytes_in(piece)
    for added in tokenizer["added_tokens"]:
        yield added["id"], 0 if added["special"] else _bytes_in(added["content"])


def _is_byte_level(step: dict[str, Any] | None) -> bool:
    """Whether the vocabulary spells each byte as one character."""
    if step is None:
        return False
    return step["type"] == "ByteLevel" or any(map(_is_byte_level, step.get("pretokenizers", ())))


def _of_sentencepiece(definition: bytes) -> Iterator[tuple[int, int]]:
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_proto=definition)
    for id_ in range(model.get_piece_size()):
        is_special = model.is_control(id_) or model.is_unknown(id_)
        yield id_, 0 if is_special else _bytes_in(model.id_to_piece(id_))


def _bytes_in(piece: str) -> int:
    return 1 if _BYTE_TOKEN.fullmatch(piece) else len(piece.replace("▁", " ").encode())
