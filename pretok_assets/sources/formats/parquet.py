"""Parquet. Only the columns that are named are read, and a slice is a range of row groups."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.recipe import Source
from pretok_assets.sources.formats.columns import BATCH_BYTES, batch_rows, records, wanted_columns
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import opened


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    with _open(file) as parquet:
        if parquet.metadata.num_rows:
            part = part or Slice(0, parquet.num_row_groups)
            columns = wanted_columns(parquet.schema_arrow, source)
            batches = _batches(parquet, columns.names, part)
            yield from records(batches, columns, source, max_bytes, part.first_line)


def cut(file: SourceFile, source: Source, slice_bytes: int) -> list[Slice]:
    parts, start, size = [], 0, 0
    with _open(file) as parquet:
        for stop in range(1, parquet.num_row_groups + 1):
            size += parquet.metadata.row_group(stop - 1).total_byte_size
            if size >= slice_bytes or stop == parquet.num_row_groups:
                parts.append(Slice(start, stop))
                start, size = stop, 0
    return parts


def count(file: SourceFile, source: Source, part: Slice) -> tuple[int, int]:
    with _open(file) as parquet:
        rows = sum(parquet.metadata.row_group(n).num_rows for n in range(part.start, part.stop))
    return rows, rows


@contextmanager
def _open(file: SourceFile) -> Iterator[pq.ParquetFile]:
    with opened(file) as stream:
        parquet = pq.ParquetFile(
            stream, buffer_size=BATCH_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        if sum(group.num_rows for group in groups) != parquet.metadata.num_rows:
            raise EOFError("its row groups do not add up to its rows")
        yield parquet


def _batches(parquet: pq.ParquetFile, columns: list[str], part: Slice) -> Iterator[pa.RecordBatch]:
    for number in range(part.start, part.stop):
        group = parquet.metadata.row_group(number)
        size, missing = batch_rows(group.num_rows, group.total_byte_size), group.num_rows
        for batch in parquet.iter_batches(size, [number], columns, use_threads=False):
            missing -= batch.num_rows
            yield batch
        # A damaged page header can make the reader pass over its page without a word.
        if missing:
            raise EOFError(f"row group {number} does not hold the rows that it lists")
