"""Local copies of a remote store's tables. DuckDB would make dozens of requests for each."""

import tempfile
from collections import deque
from collections.abc import Iterable

from pretok_assets.store.files import DamagedFileError, Store, StoredFile
from pretok_assets.store.runs import Run

_SMALL_RUN_BYTES, _SMALL_RUNS = 2**23, 16


class Copies:
    """Fetches each remote file once, and verifies it on the way. Local files are not copied."""

    def __init__(self, store: Store) -> None:
        self._store, self._fetched, self._fetches = store, set[str](), not store.is_local
        self._temporary = tempfile.TemporaryDirectory(prefix="pretok-") if self._fetches else None
        self._folder = Store(self._temporary.name) if self._temporary else store

    def urls(self, files: Iterable[StoredFile], *, in_place: bool = False) -> list[str]:
        if self._fetches and not in_place:
            return list(self._store.each(self._fetch, files))
        return [f"{self._store.url}/{file.path}" for file in files]

    def fetch_small(self, runs: Iterable[Run]) -> None:
        """Copy the first few small runs, which costs less than many range requests to each."""
        small = [run for run in runs if self._fetches and run.data.size <= _SMALL_RUN_BYTES]
        self.urls(file for run in small[:_SMALL_RUNS] for file in (run.data, run.index))

    def holder_of(self, run: Run) -> Store:
        return self._folder if {run.data.path, run.index.path} <= self._fetched else self._store

    def hash(self, files: Iterable[StoredFile]) -> None:
        deque(self._store.each(self._hash, files), maxlen=0)

    def fetch_or_hash(self, files: Iterable[StoredFile]) -> None:
        (self.urls if self._fetches else self.hash)(files)

    def stop_fetching(self) -> None:
        self._fetches = False

    def close(self) -> None:
        if self._temporary:
            self._temporary.cleanup()

    def _hash(self, file: StoredFile) -> None:
        if not self._store.is_intact(file):
            raise DamagedFileError(file.path)

    def _fetch(self, file: StoredFile) -> str:
        if file.path not in self._fetched:
            with self._folder.create(file.path, file.algorithm) as copy:
                for chunk in self._store.chunks(file):
                    copy.write(chunk)
            if copy.stored.checksum != file.checksum:
                raise DamagedFileError(file.path)
            self._fetched.add(file.path)
        return f"{self._folder.url}/{file.path}"
