"""Where a Parquet file's footer says that the wanted columns are stored."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from pretok_assets.io.storage import Ranged
from pretok_assets.sources.formats.columns import Columns


class _BytesAskedFor(Exception):
    pass


@dataclass(frozen=True)
class Chunk:
    """One column of one row group, and where it is stored."""

    start: int
    stop: int
    unpacked_bytes: int


def chunks_of(
    footer: pq.FileMetaData, size: int, columns: Columns, numbers: range
) -> dict[int, list[Chunk]]:
    """Locate the wanted chunks in each of these row groups. `size` is the size of the file."""
    trial = pq.ParquetFile(_NoBytes(size), metadata=footer, buffer_size=1, pre_buffer=False)
    leaves = {
        at: leaf.path
        for at, leaf in enumerate(footer.schema)
        if any(f"{leaf.path}.".startswith(f"{name}.") for name in columns.names)
    }
    groups, paths = {}, list(leaves.values())
    for number in numbers:
        # `group.column` aborts the process on a damaged footer entry, whereas the reader raises. So
        # try the reader first, on a file without bytes.
        with suppress(_BytesAskedFor):
            next(trial.iter_batches(1, [number], paths, use_threads=False), None)
        group = footer.row_group(number)
        groups[number] = [_chunk(group.column(at)) for at in leaves if group.num_rows]
    return groups


def _chunk(stored: pq.ColumnChunkMetaData) -> Chunk:
    start = stored.data_page_offset
    if 0 < (stored.dictionary_page_offset or 0) < start:
        start = stored.dictionary_page_offset
    return Chunk(start, start + stored.total_compressed_size, stored.total_uncompressed_size)


class _NoBytes(Ranged):
    def readinto(self, buffer: Any) -> int:
        raise _BytesAskedFor
