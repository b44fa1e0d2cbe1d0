"""What a search keeps on local disk, because one component can be larger than memory."""

import os
import tempfile
from collections import OrderedDict
from typing import IO, Any

import numpy as np

from pretok_assets.curate.near_duplicates import minhash
from pretok_assets.curate.words import Hashes

_HELD_BYTES, _OVERHEAD_BYTES = 2**25, 256


def zeros(folder: str, dtype: Any, count: int) -> Any:
    """An array in a file that goes when the array does."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, dtype, "w+", shape=count).view(np.ndarray)


class Shingles:
    """Texts in a file, and a cache of the latest sets of 5-grams. A text's key is its offset."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sets, self._bytes = file, OrderedDict[int, Hashes](), 0

    def add(self, text: bytes) -> int:
        key = self._file.seek(0, os.SEEK_END)
        self._file.writelines([len(text).to_bytes(8, "big"), text])
        return key

    def of(self, key: int) -> Hashes:
        if key not in self._sets:
            while self._bytes > _HELD_BYTES:
                self._bytes -= self._sets.popitem(last=False)[1].nbytes + _OVERHEAD_BYTES
            self._file.seek(key)
            text = self._file.read(int.from_bytes(self._file.read(8), "big"))
            self._sets[key] = minhash.shingle_set(text)
            self._bytes += self._sets[key].nbytes + _OVERHEAD_BYTES
        self._sets.move_to_end(key)
        return self._sets[key]
