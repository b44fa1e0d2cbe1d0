"""Fetch any document's 5-grams from `sampled_subset`, holding only the latest few."""

from collections import OrderedDict, deque

import numpy as np
import pyarrow as pa

from pretok_assets.curate.near_duplicates import minhash
from pretok_assets.curate.words import Hashes
from pretok_assets.store.files import Store
from pretok_assets.store.runs import Run, read_around
from pretok_assets.store.tables import TEXTS, gists_of

_HELD_BYTES, _OVERHEAD_BYTES = 2**25, 256


class Shingles:
    """A cache of 5-gram sets, keyed by a block's number times 2^32 plus a position in it."""

    def __init__(self, store: Store, blocks: tuple[Run, ...]) -> None:
        self._store, self._blocks = store, blocks
        self._sets, self._bytes = OrderedDict[int, Hashes](), 0
        self._segments = deque[tuple[int, pa.Array]](maxlen=2)

    def of(self, key: int) -> Hashes:
        if key not in self._sets:
            while self._bytes > _HELD_BYTES:
                self._bytes -= self._sets.popitem(last=False)[1].nbytes + _OVERHEAD_BYTES
            self._sets[key] = minhash.shingle_set(self._text(key))
            self._bytes += self._sets[key].nbytes + _OVERHEAD_BYTES
        self._sets.move_to_end(key)
        return self._sets[key]

    def _text(self, key: int) -> bytes:
        for first, texts in self._segments:
            if 0 <= key - first < len(texts):
                return bytes(texts[key - first].as_py())
        block, position = divmod(key, 2**32)
        wanted = np.array([position], np.uint64)
        ((_, (segment,)),) = read_around(self._store, self._blocks[block], TEXTS, wanted)
        first, texts = (
            key - position + segment["key"][0].as_py(),
            gists_of(segment).view(pa.binary()),
        )
        if texts.nbytes < _HELD_BYTES:
            self._segments.appendleft((first, texts))
        return bytes(texts[key - first].as_py())
