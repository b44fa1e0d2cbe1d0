"""Read only some pages of a file of rows, so that a rank fetches little more than its own.

The file's footer has a table with a line for each page of rows: the number of its batch, its rows,
and then a `PageEntry` for each column of lists. In each column, a batch's pages lie together.
The manifest has the footer's checksum, and so vouches for each page.
"""

import base64
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

KEY, INDEX = b"pretok.pages", "idx"
WRITER = "pretok"
"""The `created_by` of a file that has the table. Arrow would copy the table into its own files."""


class PageEntry(NamedTuple):
    """A page's compressed content, without its header. Its values are at its end."""

    offset: int
    size: int
    raw_size: int
    crc32: int


def encode_table(lines: list[list[int]]) -> bytes:
    """Column by column, which compresses better."""
    return base64.b64encode(zlib.compress(np.array(lines, "<i8").T.tobytes()))


class Pages:
    """Raises `ValueError` for a page that is not the one in the table."""

    def __init__(self, metadata: pq.FileMetaData, fetch: Callable[[int, int], bytes]) -> None:
        self._fetch, self._schema = fetch, metadata.schema.to_arrow_schema().remove_metadata()
        names, group = self._schema.names, metadata.row_group(0)
        lists = [name for name in names if name != INDEX]
        content = zlib.decompress(base64.b64decode(metadata.metadata[KEY]))
        table = np.frombuffer(content, "<i8").reshape(2 + len(PageEntry._fields) * len(lists), -1)
        self.batches: list[int] = table[0].tolist()
        self.edges: list[int] = [0, *table[1].cumsum().tolist()]
        self._entries = dict(zip(lists, np.split(table[2:], len(lists)), strict=True))
        self._first_idx = group.column(names.index(INDEX)).statistics.min
        self._length = group.column(0).num_values // group.num_rows
        self._narrow = {name for n, name in enumerate(names) if group.column(n).has_dictionary_page}
        raw_sizes = table[2 + PageEntry._fields.index("raw_size") :: len(PageEntry._fields)]
        if table[1].min() < 1 or (raw_sizes > table[1] * (4 * self._length + 16) + 64).any():
            raise ValueError("a page has an impossible size")

    def read(self, pages: range, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Read consecutive pages of one batch, with one request for each column of lists."""
        edges = self.edges[pages.start : pages.stop + 1]
        idx = np.arange(edges[0], edges[-1], dtype=np.int64) + self._first_idx
        fields = [self._schema.field(name) for name in columns or self._schema.names]
        arrays = [
            _array(field.type, idx) if field.name == INDEX else self._lists(field, pages, edges)
            for field in fields
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))

    def _lists(self, field: pa.Field, pages: range, edges: list[int]) -> pa.Array:
        entries = [*map(PageEntry._make, self._entries[field.name].T[pages].tolist())]
        first, is_narrow = entries[0].offset, field.name in self._narrow
        fetched = memoryview(self._fetch(first, entries[-1].offset + entries[-1].size))
        ends = (np.array(edges) - edges[0]) * self._length
        values = np.empty(ends[-1], str(field.type.value_type))
        stored = "<u2" if is_narrow else "<i4"
        for entry, start, stop in zip(entries, ends.tolist(), ends[1:].tolist(), strict=False):
            content = fetched[entry.offset - first :][: entry.size]
            if zlib.crc32(content) != entry.crc32:
                raise ValueError("a page has another checksum")
            raw, count = pa.decompress(content, entry.raw_size, "zstd"), stop - start
            from_end = 2 * (count + -count % 8) if is_narrow else 4 * count
            values[start:stop] = np.frombuffer(raw, stored, count, entry.raw_size - from_end)
        offsets = np.arange(0, len(values) + 1, self._length, dtype=np.int32)
        children = [_array(field.type.value_type, values)]
        buffers = [None, pa.py_buffer(offsets)]
        return pa.Array.from_buffers(field.type, len(offsets) - 1, buffers, children=children)


def _array(kind: pa.DataType, values: Any) -> pa.Array:
    """`pa.array` would import pandas, which delays the first batch."""
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
