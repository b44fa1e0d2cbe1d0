"""Lists that grow with the corpus, and so are neither held in memory nor sent with a task.

Such a list is written to a scratch folder in pages, and only the checksum of its page table is
passed around. A short list is passed whole, and needs no file. A page is unpickled only if it has
the SHA-256 that this run recorded, so nothing in the folder is trusted.
"""

import pickle
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Generic, TypeVar

from pretok_assets.errors import PretokError
from pretok_assets.store.files import Store
from pretok_assets.store.records import content_fingerprint, fingerprint
from pretok_assets.store.sizes import Sizes

T = TypeVar("T")


@dataclass(frozen=True)
class _Page:
    content: bytes | Store
    """The compressed page itself, or the folder that holds it under `name`."""
    name: str = ""

    def __iter__(self) -> Iterator[bytes]:
        content = (
            _read(self.content, self.name) if isinstance(self.content, Store) else self.content
        )
        yield from pickle.loads(zlib.decompress(content))


@lru_cache(maxsize=32)
def _read(folder: Store, name: str) -> bytes:
    if sha256(content := folder.read_if_present(name) or b"").hexdigest() != name:
        raise PretokError(
            f"{folder.url}/{name}, a scratch file of this run, is missing or damaged. "
            "Finished work is kept: run the command again."
        )
    return content


@dataclass(frozen=True)
class Paged(Generic[T]):
    """A list that is read afresh on each iteration, one page at a time."""

    _pages: _Page
    _length: int

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return (pickle.loads(item) for page in self._pages for item in pickle.loads(page))

    @cached_property
    def identity(self) -> str:
        """A hash that ignores the items' order, so no unit's output may depend on that order."""
        return fingerprint(sum(int(content_fingerprint(item), 16) for item in self))


class Scratch:
    """Where a run keeps its paged lists.

    If no folder is given, it creates a temporary one on first use. Only this machine's workers can
    read that folder, and it lasts as long as this object.
    """

    def __init__(self, sizes: Sizes, folder: Store | None = None) -> None:
        self.sizes, self._given, self._written = sizes, folder, set[str]()

    @cached_property
    def folder(self) -> Store:
        if self._given:
            return self._given
        self._temporary = tempfile.TemporaryDirectory(prefix="pretok-lists-")
        return Store(self._temporary.name)

    def close(self) -> None:
        """Empty the folder. The next run removes whatever cannot be removed now."""
        if "folder" in vars(self):
            with suppress(OSError):
                if self.folder.is_local:
                    shutil.rmtree(self.folder.url)
                else:
                    self.folder.remove(self.folder.listing(""))

    def paged(self, items: Iterable[T]) -> Paged[T]:
        writer = PagedWriter[T](self)
        for item in items:
            writer.add(item)
        return writer.finish()

    def keep(self, items: list[bytes]) -> _Page:
        content = zlib.compress(pickle.dumps(items), 1)
        if len(content) <= self.sizes.sent_list_bytes:
            return _Page(content)
        if (name := sha256(content).hexdigest()) not in self._written:
            self.folder.write(name, content)
            self._written.add(name)
        return _Page(self.folder, name)


class PagedWriter(Generic[T]):
    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._pages, self._held = scratch, list[bytes](), list[bytes]()
        self._held_bytes = self._length = 0

    def add(self, item: T) -> None:
        self._held.append(pickled := pickle.dumps(item))
        self._held_bytes += len(pickled)
        self._length += 1
        if self._held_bytes >= self._scratch.sizes.page_bytes:
            self._end_page()

    def finish(self) -> Paged[T]:
        self._end_page()
        return Paged(self._scratch.keep(self._pages), self._length)

    def _end_page(self) -> None:
        if self._held:
            self._pages.append(pickle.dumps(self._scratch.keep(self._held)))
        self._held, self._held_bytes = [], 0
