"""A snapshot of the names and stamps of the files in some folders, in 16 bytes per file.

A stamp only decides whether a file is hashed again, so it is enough to keep a hash of it.
"""

from array import array
from collections.abc import Iterable

import numpy as np
import xxhash

from pretok_assets.store.files import Store, StoredFile


class Stamps:
    def __init__(self, store: Store, *folders: str) -> None:
        self._store, hashes = store, array("Q")
        for folder in folders:
            for name, file in store.walk(folder):
                hashes.extend((_hash(name), _hash(name, file["stamp"])))
                if file["links"] > 1:
                    hashes.append(_hash(name, _without_change_time(file["stamp"])))
        self._hashes = np.frombuffer(hashes, np.uint64)
        self._hashes.sort()

    def __bool__(self) -> bool:
        return bool(len(self._hashes))

    def __contains__(self, name: str) -> bool:
        return self._has(name)

    def is_unchanged(self, file: StoredFile) -> bool:
        """Whether a file still has the stamp that was recorded for it.

        A hard link from another store updates a stage file's change time, so that part of the stamp
        is ignored for linked files. They are still verified whenever they are read.
        """
        return self._has(file.path, file.stamp) or (
            file.algorithm == "xxh3" and self._has(file.path, _without_change_time(file.stamp))
        )

    def are_intact(self, files: Iterable[StoredFile]) -> bool:
        """Whether all the files are present and intact. Only those with a new stamp are hashed."""
        return all(
            file.path in self and (self.is_unchanged(file) or self._store.is_intact(file))
            for file in files
        )

    def _has(self, *parts: str) -> bool:
        index = self._hashes.searchsorted(wanted := np.uint64(_hash(*parts)))
        return bool(index < len(self._hashes) and self._hashes[index] == wanted)


def _hash(*parts: str) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(parts).encode(errors="surrogatepass"))


def _without_change_time(stamp: str) -> str:
    return stamp.rpartition(":")[0]
