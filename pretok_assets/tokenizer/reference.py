"""The publisher's own library on the publisher's own file, which defines the correct ids.

A definition is the bytes of that file: a `tokenizer.json` for `tokenizers`, or a model for
`sentencepiece`. Neither is ever converted into the other, since conversions change ids.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models

from pretok_assets.errors import InputError

FileName = Literal["tokenizer.json", "tokenizer.model"]
JSON_FILE: FileName = "tokenizer.json"
MODEL_FILE: FileName = "tokenizer.model"
# A model is a protocol buffer whose first field is a piece, whose first field is its text.
_MODEL_START = re.compile(rb"\n[\x08-\x7f]\n[\x01-\x7f].{1,127}?\x15", re.DOTALL)


class Reference(ABC):
    file: FileName
    """The usual file name for this kind of definition."""
    library: str
    definition: bytes
    """The file with which the library gives these ids."""
    splits_special: bool
    is_bpe: bool
    special: dict[str, int]
    added: list[str]
    """Tokens that are matched whole in a text, special or not."""
    roles: dict[str, str]
    """What the file itself says is its `eos`, `pad` or `unk`."""

    def encode(self, text: str) -> NDArray[np.uint32]:
        """Encode a text, without adding BOS or EOS."""
        try:
            return np.array(self._encode(text), np.uint32)
        except Exception as error:  # neither library raises anything narrower
            raise InputError(f"The tokenizer cannot encode {text[:60]!r}: {error}") from None

    @abstractmethod
    def _encode(self, text: str) -> Sequence[int]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Decode ids to text, with special tokens spelled out."""

    @abstractmethod
    def name_of(self, id_: int) -> str: ...

    @abstractmethod
    def vocabulary(self) -> dict[str, int]: ...

    def template(self) -> tuple[list[int], list[int]]:
        """The ids that the file asks for before and after a text."""
        return [], []


class JsonReference(Reference):
    file, library = JSON_FILE, "tokenizers"

    def __init__(self, definition: bytes, split_special: bool) -> None:
        self.definition = definition
        self.tokenizer = tokenizer = Tokenizer.from_buffer(definition)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        if getattr(tokenizer.model, "dropout", None):
            tokenizer.model.dropout = None
            self.definition = tokenizer.to_str().encode()
        self.splits_special = tokenizer.encode_special_tokens = split_special
        added = sorted(tokenizer.get_added_tokens_decoder().items())
        self.added = [token.content for _, token in added]
        self.special = {token.content: id_ for id_, token in added if token.special}
        self.is_bpe = isinstance(tokenizer.model, models.BPE)
        unknown = getattr(tokenizer.model, "unk_token", None)
        self.roles = {"unk": unknown} if unknown else {}
        self._unwanted = {i: name for name, i in self.special.items() if name[1:] and split_special}

    def _encode(self, text: str) -> Sequence[int]:
        ids = _ids_of(self.tokenizer, text)
        names = map(self._unwanted.__getitem__, self._unwanted.keys() & ids)
        # An unknown token is the right id for a character that has no other.
        is_spelled = any(name in text or "unk" not in name.lower() for name in names)
        return _ids_of(self._without_special, text) if is_spelled else ids

    @cached_property
    def _without_special(self) -> Tokenizer:
        return _without_pieces(self.tokenizer, set(self._unwanted.values()))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=False))

    def name_of(self, id_: int) -> str:
        return str(self.tokenizer.id_to_token(id_))

    def vocabulary(self) -> dict[str, int]:
        return dict(self.tokenizer.get_vocab())

    def template(self) -> tuple[list[int], list[int]]:
        encoding = self.tokenizer.encode("a", add_special_tokens=True)
        if 0 not in (mask := encoding.special_tokens_mask):
            return [], []
        return encoding.ids[: mask.index(0)], encoding.ids[len(mask) - mask[::-1].index(0) :]


def _ids_of(tokenizer: Tokenizer, text: str) -> list[int]:
    (encoding,) = tokenizer.encode_batch_fast([text], add_special_tokens=False)
    return list(encoding.ids)


def _without_pieces(tokenizer: Tokenizer, special: set[str]) -> Tokenizer:
    """A tokenizer that makes no special token of a text that spells one.

    `tokenizers` stops matching them as added tokens, but its model may have them as pieces too, as
    T5's has `</s>`. Those get names that no text has, so they are split as `sentencepiece` would.
    """
    hidden = {name: f"\U0010fffe{number}\U0010fffe" for number, name in enumerate(special)}
    definition = json.loads(tokenizer.to_str())
    model = definition["model"]
    if isinstance(model["vocab"], list):
        model["vocab"] = [[hidden.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {hidden.get(piece, piece): id_ for piece, id_ in model["vocab"].items()}
        model["unk_token"] = hidden.get(model["unk_token"], model["unk_token"])
        model["merges"] = [
            m for m in model.get("merges", ()) if not hidden.keys() & {*m, "".join(m)}
        ]
    for token in definition["added_tokens"]:
        token["content"] = hidden.get(token["content"], token["content"])
    encoder = Tokenizer.from_str(json.dumps(definition))
    encoder.encode_special_tokens = True
    return encoder


class SentencePieceReference(Reference):
    """A SentencePiece model.

    `sentencepiece` never matches a control token in text, and always matches a user-defined one. So
    to recognize special tokens in text, the model's control tokens are made user-defined.
    """

    file, library = MODEL_FILE, "sentencepiece"

    def __init__(self, definition: bytes, split_special: bool) -> None:
        from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

        try:
            published = SentencePieceProcessor(model_proto=definition)
        except (RuntimeError, OSError) as error:
            raise ValueError(error) from None
        model = sentencepiece_model_pb2.ModelProto.FromString(definition)
        self._names = [piece.piece for piece in model.pieces]
        self.is_bpe = model.trainer_spec.model_type == model.trainer_spec.BPE
        self.special, self.added = {}, []
        for id_, piece in enumerate(model.pieces):
            if piece.type in (piece.CONTROL, piece.UNKNOWN):
                self.special[piece.piece] = id_
            if piece.type in (piece.CONTROL, piece.USER_DEFINED):
                self.added.append(piece.piece)
                piece.type = piece.USER_DEFINED
        ids = {role: getattr(published, f"{role}_id")() for role in ("eos", "pad", "unk")}
        self.roles = {role: self._names[id_] for role, id_ in ids.items() if id_ >= 0}
        spelled = model.SerializeToString()
        self._speller = SentencePieceProcessor(model_proto=spelled)
        self.splits_special = split_special
        self.definition = definition if split_special else spelled
        self._processor = published if split_special else self._speller

    def _encode(self, text: str) -> Sequence[int]:
        return list(self._processor.encode(text))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._speller.decode(list(ids)))

    def name_of(self, id_: int) -> str:
        return str(self._names[id_])

    def vocabulary(self) -> dict[str, int]:
        return {name: id_ for id_, name in enumerate(self._names)}


def is_sentencepiece(start: bytes) -> bool:
    return _MODEL_START.match(start) is not None


@lru_cache(maxsize=2)  # two, since a chat source may treat special tokens differently
def load_reference(definition: bytes, *, split_special: bool = False) -> Reference:
    """Load a definition with truncation, padding and dropout off. Raises `ValueError`."""
    kind = SentencePieceReference if is_sentencepiece(definition) else JsonReference
    return kind(definition, split_special)
