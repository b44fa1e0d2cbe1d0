"""Encode text to the ids that the reference would give, as fast as that allows.

fastokens does the work for a `tokenizer.json` once it has matched the reference on the probe. A
tokenizer or a text that it cannot do goes to the reference, which is some fifty times slower.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

import fastokens
import numpy as np
from numpy.typing import NDArray

from pretok_assets.environment import environment_defaults
from pretok_assets.tokenizer.probe import probe_texts
from pretok_assets.tokenizer.reference import JsonReference, Reference

T = TypeVar("T")
# Each worker has one core to itself, and threads would only fight over it.
_ONE_THREAD = {"RAYON_NUM_THREADS": "1", "FASTOKENS_BPE_THREADS": "1"}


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


class Encoder:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._fast: Any = None
        self._refusal: str | None = None
        if isinstance(reference, JsonReference):
            with environment_defaults(_ONE_THREAD):
                self._load_fast(reference)

    def _load_fast(self, reference: JsonReference) -> None:
        tokenizer = reference.tokenizer
        self._fast = _attempt(lambda: fastokens.Tokenizer.from_json_str(tokenizer.to_str()))
        self._split = tokenizer.encode_special_tokens
        self._refusal = "fastokens cannot load this tokenizer"
        self._encode_fast(["a " * 100_000] * 2)  # enough that it starts its threads now
        if self._fast is not None and not self._passes_probe():
            self._fast, self._refusal = None, "fastokens gives other ids for this tokenizer"

    @property
    def is_fast(self) -> bool:
        return self._fast is not None

    def encode(self, texts: list[str]) -> Encoded:
        if self._fast is None:
            return Encoded.of([self._reference.encode(text) for text in texts], self._refusal)
        if encoded := self._encode_fast(texts):
            return encoded
        retried = [(text, self._encode_fast([text])) for text in texts]
        ids = [fast.ids if fast else self._reference.encode(text) for text, fast in retried]
        return Encoded.of(ids, "fastokens failed on some documents")

    def _encode_fast(self, texts: list[str]) -> Encoded | None:
        fast, split = self._fast, self._split
        flat = fast and _attempt(lambda: fast.encode_batch_flat(texts, split_special_tokens=split))
        if not flat:
            return None
        edges = np.frombuffer(flat[1], np.int64)
        return Encoded(np.frombuffer(flat[0], np.uint32), edges[1:] - edges[:-1])

    def _passes_probe(self) -> bool:
        for text in probe_texts(self._reference.added):
            fast = self._encode_fast([text])
            exact = _attempt(partial(self._reference.encode, text))
            if fast is None or exact is None or not np.array_equal(fast.ids, exact):
                return False
        return True


encoder_for = lru_cache(maxsize=2)(Encoder)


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
