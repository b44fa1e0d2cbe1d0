"""Write the published rows as Parquet, page by page, about twice as fast as Arrow's writer.

All rows have one length and no nulls, so a page's levels are a constant. If the ids fit in 16 bits,
the dictionary lists them in order, and a page's values are then just the ids. The numbers in the
structures are those of the fields in `parquet.thrift`.
Memory: one row group, compressed.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.store.files import Sink
from pretok_assets.store.pages import INDEX, KEY, WRITER, PageEntry, encode_table
from pretok_assets.store.thrift import Long, Struct, encode, varint

_MAGIC, _ZSTD, _OPTIONAL, _REPEATED = b"PAR1", 6, 1, 2
_INT32, _INT64, _LIST, _INT_8 = 1, 2, 3, 15
_PLAIN, _RLE, _DICTIONARY = 0, 3, 8
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_OFFSET_INDEX, _COLUMN_INDEX = 4, 6
"""The fields of a column chunk that say where these are. The next field has their length."""
_CODEC = pa.Codec("zstd", 1)


@dataclass
class _Chunk:
    """One column of one row group."""

    name: str
    dictionary_size: int
    pages: list[bytes] = field(default_factory=list)
    entries: list[PageEntry] = field(default_factory=list)
    """Their offsets count from the chunk's start."""
    locations: list[tuple[int, int, int]] = field(default_factory=list)
    """Each data page's offset with its header, its size and its first row."""
    size: int = 0
    raw_size: int = 0
    rows: int = 0
    values: int = 0

    def __post_init__(self) -> None:
        if self.dictionary_size:
            ids = np.arange(self.dictionary_size, dtype="<i4").tobytes()
            self._append(_DICTIONARY_PAGE, {7: {1: self.dictionary_size, 2: _PLAIN}}, ids)

    def add_page(self, values: Any) -> None:
        """Add a matrix of rows or, for `idx`, an array."""
        rows, count, start = len(values), values.size, self.size
        if values.ndim == 1:
            parts = [_levels(_run(count, 1)), values.astype("<i8").data]
        else:
            row = _run(1, 0) + _run(count // rows - 1, 1)
            parts = [_levels(row * rows), _levels(_run(count, 3))]
            if self.dictionary_size:  # one bit-packed run of 16 bits, in groups of eight values
                parts += b"\x10" + varint(-(-count // 8) << 1 | 1), values.astype("<u2").data
                parts.append(bytes(-count % 8 * 2))
            else:
                parts.append(values.astype("<i4", copy=False).data)
        encoding = _DICTIONARY if self.dictionary_size else _PLAIN
        header = {5: {1: count, 2: encoding, 3: _RLE, 4: _RLE}}
        self.entries.append(self._append(_DATA_PAGE, header, b"".join(parts)))
        self.locations.append((start, self.size - start, self.rows))
        self.rows, self.values = self.rows + rows, self.values + count

    def _append(self, kind: int, described: Struct, raw: bytes) -> PageEntry:
        content = _CODEC.compress(raw, asbytes=True)
        crc = zlib.crc32(content)
        signed_crc = crc - (crc >> 31 << 32)
        header = encode({1: kind, 2: len(raw), 3: len(content), 4: signed_crc} | described)
        self.pages += header, content
        self.size += len(header) + len(content)
        self.raw_size += len(header) + len(raw)
        return PageEntry(self.size - len(content), len(content), len(raw), crc)

    def described(self, start: int) -> Struct:
        is_index, name = self.name == INDEX, self.name.encode()
        return {
            1: _INT64 if is_index else _INT32,
            2: [_PLAIN, _RLE, *[_DICTIONARY] * bool(self.dictionary_size)],
            3: [name] if is_index else [name, b"list", b"element"],
            4: _ZSTD,
            5: Long(self.values),
            6: Long(self.raw_size),
            7: Long(self.size),
            9: Long(start + self.locations[0][0]),
        } | ({11: Long(start)} if self.dictionary_size else {})

    def offset_index(self, start: int) -> Struct:
        return {1: [{1: Long(start + at), 2: n, 3: Long(row)} for at, n, row in self.locations]}


def _run(length: int, level: int) -> bytes:
    return varint(length << 1) + bytes([level]) if length else b""


def _levels(runs: bytes) -> bytes:
    return len(runs).to_bytes(4, "little") + runs


@dataclass(frozen=True)
class PageWriter:
    rows_per_page: int
    batches_per_group: int
    dictionary_size: int
    """That of the first column, or 0 for none."""

    def __call__(self, sink: Sink, batches: Iterable[pa.RecordBatch]) -> None:
        """Each batch has lists of one length and `idx`. A reader fetches at most one at a time."""
        sink.write(_MAGIC)
        numbered, groups, table = enumerate(batches), list[Struct](), list[list[int]]()
        indexes = list[tuple[Struct, int, Struct]]()
        for first in numbered:
            schema = first[1].schema
            chunks = [
                _Chunk(c, self.dictionary_size * (c == schema.names[0])) for c in schema.names
            ]
            idx, pages = self._fill(
                chunks, chain([first], islice(numbered, self.batches_per_group - 1))
            )
            columns = [_write_chunk(sink, chunk, idx, pages, indexes) for chunk in chunks]
            raw_size = sum(chunk.raw_size for chunk in chunks)
            groups.append({1: columns, 2: Long(raw_size), 3: Long(len(idx))})
            table += pages
        for column, number, index in sorted(indexes, key=lambda each: each[1] == _OFFSET_INDEX):
            column |= {number: Long(sink.tell()), number + 1: sink.write(encode(index))}
        for group in groups:
            group[1] = [dict(sorted(column.items())) for column in group[1]]
        footer = encode(
            {
                1: 2,
                2: [{4: b"schema", 5: len(schema)}, *chain(*map(_schema_of, schema))],
                3: Long(sum(group[3] for group in groups)),
                4: groups,
                5: [{1: KEY, 2: encode_table(table)}],
                6: WRITER.encode(),
                7: [{1: {}}] * len(schema),
            }
        )
        sink.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _fill(
        self, chunks: list[_Chunk], batches: Iterator[tuple[int, pa.RecordBatch]]
    ) -> tuple[Any, list[list[int]]]:
        """Return the group's `idx`, and for each page its batch's number and its rows."""
        idx, pages = [], []
        for number, batch in batches:
            idx.append(batch[INDEX].to_numpy())
            starts = range(0, len(batch), self.rows_per_page)
            pages += [[number, min(self.rows_per_page, len(batch) - start)] for start in starts]
            for chunk in (chunk for chunk in chunks if chunk.name != INDEX):
                rows = batch[chunk.name].flatten().to_numpy().reshape(len(batch), -1)
                for start in starts:
                    chunk.add_page(rows[start : start + self.rows_per_page])
        return np.concatenate(idx), pages


def _write_chunk(
    sink: Sink, chunk: _Chunk, idx: Any, pages: list[list[int]], indexes: list[Any]
) -> Struct:
    """Also add the chunk's entries to `pages`, and to `indexes` what goes before the footer."""
    start, column = sink.tell(), dict[int, Any]({2: Long(0)})
    if chunk.name == INDEX:
        chunk.add_page(idx)
        least, most = (int(n).to_bytes(8, "little", signed=True) for n in (idx.min(), idx.max()))
        column[3] = chunk.described(start) | {12: {3: Long(0), 5: most, 6: least}}
        indexes.append(
            (column, _COLUMN_INDEX, {1: [False], 2: [least], 3: [most], 4: 1, 5: [Long(0)]})
        )
    else:
        column[3] = chunk.described(start)
        for page, entry in zip(pages, chunk.entries, strict=True):
            page.extend(entry._replace(offset=start + entry.offset))
    indexes.append((column, _OFFSET_INDEX, chunk.offset_index(start)))
    sink.write(b"".join(chunk.pages))
    return column


def _schema_of(column: pa.Field) -> list[Struct]:
    if column.name == INDEX:
        return [{1: _INT64, 3: _OPTIONAL, 4: INDEX.encode()}]
    narrow = {6: _INT_8} if column.type.value_type == pa.int8() else {}
    return [
        {3: _OPTIONAL, 4: column.name.encode(), 5: 1, 6: _LIST},
        {3: _REPEATED, 4: b"list", 5: 1},
        {1: _INT32, 3: _OPTIONAL, 4: b"element"} | narrow,
    ]
