"""Arrow IPC, as a file or as the stream that `save_to_disk` writes. A slice is a range of batches.

A stream has no index. Mapped into memory, its batches can be stepped over without reading them,
so only local files are sliced.
"""

import mmap
import os
from collections.abc import Iterator
from itertools import islice, pairwise

import pyarrow as pa

from pretok_assets.io import storage
from pretok_assets.recipe import Source
from pretok_assets.sources.formats.columns import wanted_columns
from pretok_assets.sources.formats.rows import records
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import opened

_FILE_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    row = part.first_line if part else 1
    for batch in _batches(file, part):
        if rows := batch.num_rows:
            yield from records(
                [batch], wanted_columns(batch.schema, source), source, max_bytes, row
            )
            row += rows
        del batch  # free this batch before the next is decompressed


def cut(file: SourceFile, source: Source, slice_bytes: int) -> list[Slice]:
    if not storage.is_local(file.url):
        return []
    batches = sum(1 for _ in map(len, _batches(file, None)))
    parts = max(1, min(batches, -(-file.size // slice_bytes)))
    return [Slice(*ends) for ends in pairwise(batches * n // parts for n in range(parts + 1))]


def count(file: SourceFile, source: Source, part: Slice) -> tuple[int, int]:
    rows = sum(map(len, _batches(file, part)))
    return rows, rows


def _batches(file: SourceFile, part: Slice | None) -> Iterator[pa.RecordBatch]:
    start, stop = (part.start, part.stop) if part else (0, None)
    with opened(file, 0) as stream:
        is_indexed = stream.peek(8).startswith(_FILE_MAGIC)
        if not is_indexed:
            # Arrow's reader would accept a stream that was truncated between two batches.
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - len(_END_OF_STREAM)))
            if stream.read() != _END_OF_STREAM:
                raise EOFError("it has no end-of-stream marker")
        stream.seek(0)
        storage.expect(stream, file.size)
        data = stream
        if storage.is_local(file.url):
            data = pa.py_buffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if is_indexed:
            reader = pa.ipc.open_file(data, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches)[start:stop])
        else:
            yield from islice(pa.ipc.open_stream(data, options=options), start, stop)
