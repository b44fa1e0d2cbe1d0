"""Arrow IPC, as a file or as the stream that `save_to_disk` writes. A slice is a range of batches.

A stream has no index. Mapped into memory, its batches can be stepped over without reading them,
so only local files are sliced.
"""

import mmap
import os
from collections.abc import Iterator
from io import BufferedReader
from itertools import islice, pairwise

import pyarrow as pa

from pretok_assets.recipe import Source
from pretok_assets.sources import places
from pretok_assets.sources.faults import Limit
from pretok_assets.sources.formats.arrow_sizes import messages
from pretok_assets.sources.formats.columns import wanted_columns
from pretok_assets.sources.formats.rows import records
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import is_at_hand, opened

BATCH = Limit(2 * 10**9, "Write it again in smaller batches (in pyarrow, `chunksize=1000`)")
"""This is enough for the 65,536 long articles that `write_feather` puts in one batch."""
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
    if not places.is_local(file.url):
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
        if not part:  # a sliced file was already checked when it was cut
            _require_small_batches(file, stream, is_indexed)
        if not is_indexed:
            # Arrow's reader would accept a stream that was truncated between two batches.
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - len(_END_OF_STREAM)))
            if stream.read() != _END_OF_STREAM:
                raise EOFError("it has no end-of-stream marker")
        stream.seek(0)
        places.expect(stream, file.size)
        data = stream
        if places.is_local(file.url):
            data = pa.py_buffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if is_indexed:
            reader = pa.ipc.open_file(data, options=options)
            yield from map(reader.get_batch, range(reader.num_record_batches)[start:stop])
        else:
            yield from islice(pa.ipc.open_stream(data, options=options), start, stop)


def _require_small_batches(file: SourceFile, stream: BufferedReader, is_indexed: bool) -> None:
    """Raise if any batch would take more memory than the limit.

    A file's batches are either all compressed or all plain. Plain local batches are mapped and take
    no memory. Of plain remote ones only the first is checked, since each header costs a request.
    """
    dictionary_bytes = 0
    for message in messages(stream, is_indexed):
        if not message.is_compressed and is_at_hand(file):
            return
        BATCH.require(dictionary_bytes + message.held_bytes, "a batch takes")
        # A file holds all its dictionaries at once, whereas a stream replaces them.
        if message.is_dictionary:
            dictionary_bytes = message.held_bytes + dictionary_bytes * is_indexed
        elif not message.is_compressed:
            return
