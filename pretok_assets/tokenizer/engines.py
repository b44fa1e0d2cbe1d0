"""Encode text to the ids that Hugging Face `tokenizers` would give, as fast as that allows.

fastokens does the work once it has matched the reference on the probe. A tokenizer or a text
that it cannot do goes to the reference: the ids are the same, and it is some fifty times slower.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar

import fastokens
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from pretok_assets.errors import PretokError
from pretok_assets.tokenizer.probe import probe_texts

T = TypeVar("T")


@dataclass(frozen=True)
class Encoded:
    """The ids of a batch of texts, end to end, with no BOS or EOS added."""

    ids: NDArray[np.uint32]
    lengths: NDArray[np.int64]
    detour: str | None = None
    """Why the reference engine did some of the work, if it did."""

    @classmethod
    def of(cls, texts: Sequence[NDArray[np.uint32]], detour: str | None) -> "Encoded":
        ids = np.concatenate([np.empty(0, np.uint32), *texts])
        return cls(ids, np.array([len(text) for text in texts], np.int64), detour)


@lru_cache(maxsize=1)
def load_reference(definition: bytes, *, split_special: bool = False) -> Tokenizer:
    """The publisher's tokenizer, less the settings that would cut, pad or randomize a text."""
    tokenizer = Tokenizer.from_buffer(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    tokenizer.encode_special_tokens = split_special
    return tokenizer


def encode_exactly(reference: Tokenizer, text: str) -> NDArray[np.uint32]:
    try:
        (encoding,) = reference.encode_batch_fast([text], add_special_tokens=False)
        return np.array(encoding.ids, np.uint32)
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise PretokError(f"The tokenizer cannot encode {text[:60]!r}: {error}") from None


class Encoder:
    def __init__(self, reference: Tokenizer) -> None:
        # Each worker has one core to itself, and threads would only fight over it.
        for variable in ("RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS"):
            os.environ.setdefault(variable, "1")
        self._reference = reference
        self._fast = _attempt(lambda: fastokens.Tokenizer.from_json_str(reference.to_str()))
        self._refusal = "fastokens cannot load this tokenizer"
        if self._fast is not None and not self._passes_probe():
            self._fast, self._refusal = None, "fastokens gives other ids for this tokenizer"

    @property
    def is_fast(self) -> bool:
        return self._fast is not None

    def encode(self, texts: list[str]) -> Encoded:
        if self._fast is None:
            return Encoded.of([encode_exactly(self._reference, t) for t in texts], self._refusal)
        if encoded := self._encode_fast(texts):
            return encoded
        retried = [(text, self._encode_fast([text])) for text in texts]
        ids = [fast.ids if fast else encode_exactly(self._reference, t) for t, fast in retried]
        return Encoded.of(ids, "fastokens failed on some documents")

    def _encode_fast(self, texts: list[str]) -> Encoded | None:
        fast, split = self._fast, self._reference.encode_special_tokens
        flat = fast and _attempt(lambda: fast.encode_batch_flat(texts, split_special_tokens=split))
        if not flat:
            return None
        edges = np.frombuffer(flat[1], np.int64)
        return Encoded(np.frombuffer(flat[0], np.uint32), edges[1:] - edges[:-1])

    def _passes_probe(self) -> bool:
        for text in probe_texts(self._reference):
            fast = self._encode_fast([text])
            exact = _attempt(partial(encode_exactly, self._reference, text))
            if fast is None or exact is None or not np.array_equal(fast.ids, exact):
                return False
        return True


def _attempt(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except MemoryError:
        raise
    except BaseException as error:
        # A Rust panic is not an `Exception`. Nor are the several forms that Ctrl-C takes.
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            return None
        raise
