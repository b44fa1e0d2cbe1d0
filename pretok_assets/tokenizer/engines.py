"""Encode text to the ids that the reference would give, as fast as that allows.

fastokens does the work, using the first of the tokenizer's equivalent definitions that matches the
reference on the probe texts. A tokenizer or a text that it cannot handle goes to the reference,
which is about fifty times slower.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeVar
from weakref import WeakValueDictionary

import fastokens
import numpy as np

from pretok_assets.io.environment import environment_defaults
from pretok_assets.tokenizer.encoded import Encoded
from pretok_assets.tokenizer.probe import probe_texts
from pretok_assets.tokenizer.reference import Reference
from pretok_assets.tokenizer.rewrites import Engine, Rewrite, candidates

T = TypeVar("T")
# Each worker has one core to itself, and threads would only fight over it.
_ONE_THREAD = {"RAYON_NUM_THREADS": "1", "FASTOKENS_BPE_THREADS": "1"}


class _Loaded:
    """A rewrite that has been loaded into fastokens."""

    def __init__(self, rewrite: Rewrite) -> None:
        self._tokenizer = fastokens.Tokenizer.from_json_str(rewrite.definition)
        self._restore = rewrite.encode
        self.name = ", ".join(filter(None, ("fastokens", rewrite.summary)))

    def encode(self, splits_special: bool, texts: list[str]) -> Encoded:
        return self._restore(partial(self._encode_flat, splits_special), texts)

    def _encode_flat(self, splits_special: bool, texts: list[str]) -> Encoded:
        ids, offsets = self._tokenizer.encode_batch_flat(texts, split_special_tokens=splits_special)
        edges = np.frombuffer(offsets, np.int64)
        return Encoded(np.frombuffer(ids, np.uint32), edges[1:] - edges[:-1])


_IN_USE = WeakValueDictionary[bytes, _Loaded]()
"""The loaded engines by definition, so that the encoders for chat and for prose can share one."""


def _engines(reference: Reference) -> Iterator[_Loaded | None]:
    if shared := _IN_USE.get(reference.definition):
        yield shared
    yield from (_attempt(partial(_Loaded, rewrite)) for rewrite in candidates(reference))


class Encoder:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._fast: Engine | None = None
        self._refusal: str | None = None
        self.engine = reference.library
        """The engine's name, as it is shown to the user."""
        with environment_defaults(_ONE_THREAD):
            for loaded in _engines(reference):
                if self._adopt(loaded):
                    break
        _return_free_memory()

    def _adopt(self, loaded: _Loaded | None) -> bool:
        if loaded is None:
            self._refusal = "fastokens cannot load this tokenizer"
            return False
        fast = partial(loaded.encode, self._reference.splits_special)
        # Encode enough that it starts its threads now, while the environment limits them.
        _attempt(lambda: fast(["a " * 100_000] * 2))
        if not self._passes_probe(fast):
            self._refusal = "fastokens gives other ids for this tokenizer"
            return False
        self._fast, self.engine, _IN_USE[self._reference.definition] = fast, loaded.name, loaded
        return True

    def _passes_probe(self, fast: Engine) -> bool:
        for text in probe_texts(self._reference.added):
            found = _attempt(partial(fast, [text]))
            exact = _attempt(partial(self._reference.encode, text))
            if found is None or exact is None or not np.array_equal(found.ids, exact):
                return False
        return True

    @property
    def is_fast(self) -> bool:
        return self._fast is not None

    def encode(self, texts: list[str]) -> Encoded:
        if self._fast is None:
            return Encoded.of([self._reference.encode(text) for text in texts], self._refusal)
        if encoded := _attempt(partial(self._fast, texts)):
            return encoded
        retried = [(text, _attempt(partial(self._fast, [text]))) for text in texts]
        ids = [fast.ids if fast else self._reference.encode(text) for text, fast in retried]
        return Encoded.of(ids, "fastokens failed on some documents")


encoder_for = lru_cache(maxsize=2)(Encoder)


def _return_free_memory() -> None:
    """Return freed heap memory to the system. Loading Gemma's tokenizer leaves over 200 MB."""
    with suppress(AttributeError):  # only glibc has this call
        ctypes.CDLL(None).malloc_trim(0)


def _attempt(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except MemoryError:
        raise
    except BaseException as error:
        # A Rust panic is not an `Exception`, so catch it by name, and let Ctrl-C through.
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            return None
        raise
