"""Parquet. Only the columns that are named are read, and a slice is a range of row groups."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.recipe import Source
from pretok_assets.sources.formats.columns import wanted_columns
from pretok_assets.sources.formats.parquet_chunks import Chunk, chunks_of
from pretok_assets.sources.formats.parquet_copy import LocalCopy
from pretok_assets.sources.formats.rows import records, rows_per_batch
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import is_local_or_fetched, opened, opened_as_is
from pretok_assets.sources.unpacking import DAMAGE

_BUFFER_BYTES = 1 << 20


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    with _open(file) as (parquet, stream):
        if parquet.metadata.num_rows:
            part = part or Slice(0, parquet.num_row_groups)
            columns = wanted_columns(parquet.schema_arrow, source)
            groups = chunks_of(parquet.metadata, file.size, columns, range(part.start, part.stop))
            batches = _batches(parquet, stream, columns.names, groups)
            yield from records(batches, columns, source, max_bytes, part.first_line)


def cut(file: SourceFile, source: Source, slice_bytes: int) -> list[Slice]:
    """Cut a file into numbered slices. Counting them later would download the footer for each."""
    parts, start, size, first, rows = [], 0, 0, 0, 0
    with _open(file) as (parquet, _):
        for stop in range(1, parquet.num_row_groups + 1):
            group = parquet.metadata.row_group(stop - 1)
            size, rows = size + group.total_byte_size, rows + group.num_rows
            if size >= slice_bytes or stop == parquet.num_row_groups:
                parts.append(Slice(start, stop, first, first + 1))
                start, size, first = stop, 0, rows
    return parts


def count(file: SourceFile, source: Source, part: Slice) -> tuple[int, int]:
    with _open(file) as (parquet, _):
        rows = sum(parquet.metadata.row_group(n).num_rows for n in range(part.start, part.stop))
    return rows, rows


@contextmanager
def _open(file: SourceFile) -> Iterator[tuple[pq.ParquetFile, Any]]:
    with ExitStack() as stack:
        stream: Any = stack.enter_context(opened_as_is(file))
        if not is_local_or_fetched(file):
            spool = stack.enter_context(TemporaryFile(prefix="pretok-parquet-"))
            stream = LocalCopy(stream, file.size, spool)
        try:
            parquet = pq.ParquetFile(
                stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except DAMAGE as error:
            if not getattr(error, "strerror", None):
                # Opening the file raises a clearer error if its first bytes show another format.
                stack.enter_context(opened(file, 0))
            raise
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        if sum(group.num_rows for group in groups) != parquet.metadata.num_rows:
            raise EOFError("its row groups do not add up to its rows")
        yield parquet, stream


def _batches(
    parquet: pq.ParquetFile, stream: Any, names: list[str], groups: dict[int, list[Chunk]]
) -> Iterator[pa.RecordBatch]:
    if isinstance(stream, LocalCopy):
        stream.plan(chunk for chunks in groups.values() for chunk in chunks)
    for number, chunks in groups.items():
        if isinstance(stream, LocalCopy):
            stream.start_group(chunks)
        missing = parquet.metadata.row_group(number).num_rows
        rows = rows_per_batch(missing, sum(chunk.unpacked_bytes for chunk in chunks))
        for batch in parquet.iter_batches(rows, [number], names, use_threads=False):
            missing -= batch.num_rows
            yield batch
        # A damaged page header can make the reader skip its page silently.
        if missing:
            raise EOFError(f"row group {number} does not hold the rows that it lists")
