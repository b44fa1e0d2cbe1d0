"""A remote dataset folder for DuckDB, which asks about each file a dozen times.

The manifest answers those questions, so only the reads reach the network, and they are retried.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from pretok_assets.errors import CallbackFailures
from pretok_assets.store.fetching import fetch_range
from pretok_assets.store.files import Store
from pretok_assets.store.sealed import DatasetManifest

_URL = "listed://dataset"


class _Files(AbstractFileSystem):  # type: ignore[misc]
    protocol, cachable = "listed", False

    def __init__(self, folder: Store, sizes: dict[str, int], failures: CallbackFailures) -> None:
        super().__init__()
        self._folder, self._sizes, self._failures = folder, sizes, failures

    def _name(self, path: str) -> str:
        return str(self._strip_protocol(path)).partition("/")[2]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (size := self._sizes.get(self._name(path))) is None:
            raise FileNotFoundError(path)
        return {"name": self._strip_protocol(path), "size": size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def cat_file(self, path: str, start: int, end: int, **_: Any) -> bytes:
        with self._failures.noting():
            return fetch_range(self._folder, self._name(path), self.size(path), start, end)

    def _open(self, path: str, *_: Any, **__: Any) -> AbstractBufferedFile:
        return AbstractBufferedFile(self, path, cache_type="none")


@dataclass(frozen=True)
class _ListedFolder(Store):
    files: _Files

    @property
    def fs(self) -> AbstractFileSystem:
        return self.files


@contextmanager
def as_listed(folder: Store, manifest: DatasetManifest) -> Iterator[Store]:
    sizes, failures = {f.path: f.size for f in manifest.listed_files()}, CallbackFailures()
    with failures.raising():
        yield folder if folder.is_local else _ListedFolder(_URL, _Files(folder, sizes, failures))
