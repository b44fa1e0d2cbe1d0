"""A store that may be read but not written, and so not locked either."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pretok_assets.errors import PretokError
from pretok_assets.store.files import Algorithm, Sink, Store, StoredFile


class ReadOnlyError(PretokError):
    """A write to the store was refused."""


class ReadOnlyStore(Store):
    def child(self, name: str) -> "ReadOnlyStore":
        return ReadOnlyStore(super().child(name).url)

    def scratch(self) -> str:
        return tempfile.gettempdir()

    def write(self, name: str, content: bytes, algorithm: Algorithm = "xxh3") -> StoredFile:
        """Ignore the rewrite of an existing record, which only saves work. Refuse other writes."""
        if not name.endswith(".json") or self.read_if_present(name) is None:
            raise self._refusal(name, "is missing")
        return StoredFile(name, len(content), algorithm, "")

    @contextmanager
    def create(self, name: str, algorithm: Algorithm = "xxh3") -> Iterator[Sink]:
        raise self._refusal(name, "is missing")

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            raise self._refusal(name, "is damaged")

    def _refusal(self, name: str, problem: str) -> ReadOnlyError:
        return ReadOnlyError(
            f"{self.url} is read-only, and is not fully built and checked: {name} {problem}.\n"
            "Run `pretok build` with permission to write to it, or work from a copy."
        )
