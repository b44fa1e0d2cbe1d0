"""Read a part of a published file, and prove that it holds the bytes that were sealed.

A file's SHA-256 cannot verify a part of it. So the manifest also lists its row groups, and then its
footer, each as `size:crc32`. Together they cover every byte. A part is a row group, or a page if
the footer lists those.
Cost: a file of the first release has no such list, and is read whole once to make it.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.errors import PretokError
from pretok_assets.io.base import Ranged
from pretok_assets.store.fetching import fetch_at_least
from pretok_assets.store.files import Store
from pretok_assets.store.pages import WRITER, Pages

_BATCH_VALUES = 2**18
_OF_A_BAD_FOOTER = (
    *(OSError, ValueError, pa.ArrowException, zlib.error),
    *(ArithmeticError, AttributeError, LookupError, TypeError),
)

Read = Callable[[int, int], bytes]
"""Returns a file's bytes from a start offset to a stop offset."""


class ListedFile(NamedTuple):
    path: str
    size: int
    sha256: str
    rows: int
    row_groups: str


def list_row_groups(read: Read, size: int) -> str:
    """Make a file's `size:crc32` list. After the footer, every byte is read once, in order."""
    length = int.from_bytes(read(size - 8, size - 4), "little")
    metadata = pq.read_metadata(pa.BufferReader(read(max(size - 8 - length, 0), size)))
    edges = [0, *_ends(metadata), size]
    return " ".join(_entry(read(start, stop)) for start, stop in pairwise(edges))


def _ends(metadata: pq.FileMetaData) -> Iterator[int]:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        last = group.column(group.num_columns - 1)
        yield (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size


def _entry(content: bytes) -> str:
    return f"{len(content)}:{zlib.crc32(content):08x}"


class RowGroups:
    """An open file. Any number of threads may read it."""

    def __init__(self, folder: Store, file: ListedFile) -> None:
        self._folder, self._file, self._whole = folder, file, b""
        try:
            self._entries = (file.row_groups or self._list()).split()
            sizes = (int(entry.partition(":")[0]) for entry in self._entries)
            self._offsets = list(accumulate(sizes, initial=0))
            footer = self._checked(len(self._entries) - 1)
            self._metadata = pq.read_metadata(pa.BufferReader(footer))
            has_pages = self._metadata.created_by == WRITER
            self._pages = Pages(self._metadata, self._fetch) if has_pages else None
        except _OF_A_BAD_FOOTER:
            raise self._damaged() from None
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        edges = list(accumulate((group.num_rows for group in groups), initial=0))
        self.edges = self._pages.edges if self._pages else edges
        """The first row of each part, and then the number of rows."""
        if (self.edges[-1], len(edges)) != (file.rows, len(self._entries)):
            raise self._damaged()

    def together(self, parts: Iterable[int]) -> Iterator[range]:
        """Join those of these rising numbers whose parts can be fetched at once."""
        batches = self._pages.batches if self._pages else range(len(self.edges))
        # Consecutive numbers have the same distance from their places in the list.
        keyed = ((number - place, batches[number], number) for place, number in enumerate(parts))
        for _, run in groupby(keyed, lambda each: each[:2]):
            numbers = [number for *_, number in run]
            yield range(numbers[0], numbers[-1] + 1)

    def read(self, parts: range, columns: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        """Read parts that are together. Empty `columns` means all of them."""
        try:
            if self._pages:
                yield self._pages.read(parts, columns)
            else:
                yield from self._read_group(parts.start, columns)
        except (OSError, ValueError):
            raise self._damaged() from None

    def _read_group(self, number: int, columns: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        """Yield a row group in small batches, to save memory."""
        window = _Window(self._checked(number), self._offsets[number], self._file.size)
        group = self._metadata.row_group(number)
        values = sum(group.column(n).num_values for n in range(group.num_columns))
        rows = max(1, group.num_rows * _BATCH_VALUES // max(1, values))
        parquet = pq.ParquetFile(window, metadata=self._metadata, pre_buffer=False)
        yield from parquet.iter_batches(rows, [number], list(columns) or None, use_threads=False)

    def _list(self) -> str:
        digest, hashed = hashlib.sha256(), 0

        def read(start: int, stop: int) -> bytes:
            nonlocal hashed
            content = self._fetch(start, stop)
            if start == hashed:
                digest.update(content)
                hashed = stop
            return content

        listed = list_row_groups(read, self._file.size)
        if digest.hexdigest() != self._file.sha256:
            raise self._damaged()
        return listed

    def _checked(self, number: int) -> bytes:
        content = self._fetch(*self._offsets[number : number + 2])
        if _entry(content) != self._entries[number]:
            raise self._damaged()
        return content

    def _fetch(self, start: int, stop: int) -> bytes:
        if not 0 <= start < stop <= self._file.size:
            raise self._damaged()
        content = self._whole or fetch_at_least(self._folder, self._file.path, start, stop)
        if len(content) != self._file.size:
            return content
        self._whole = content  # or the server would send it again for each page
        return content[start:stop]

    def _damaged(self) -> PretokError:
        return PretokError(
            f"{self._file.path} in {self._folder.url} is damaged or was replaced: it is not the "
            "file that the manifest lists.\nRestore it, or build again. `pretok verify` examines "
            "every file."
        )


class _Window(Ranged):
    """Presents one byte range, held in memory, at its offset in a larger file."""

    def __init__(self, content: bytes, start: int, size: int) -> None:
        super().__init__(size)
        self._content, self._start = content, start

    def read(self, size: int = -1) -> bytes:
        first, self._position = self._position - self._start, self._position + size
        return self._content[first : first + size] if first >= 0 else b""
