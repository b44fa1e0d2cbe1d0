"""A run: records sorted by `key`, of which any key range costs one read.

The data is an Arrow IPC file, so DuckDB can query it. Each record batch is a segment, and the
index beside it gives every segment's keys, bytes and checksum: no damaged byte is passed on.
Cost: a range read fetches up to one segment too many at each end.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pretok_assets.store.files import DamagedFileError, Sink, Store, StoredFile

KEY_SPACE = 2**64
_BUFFER_BYTES = 2**16
_SEGMENTS_PER_READ = 32
_REMOTE_READ_BYTES = 2**23
_SEGMENT = np.dtype([(name, "<u8") for name in ("first", "last", "start", "stop", "checksum")])


@dataclass(frozen=True)
class Run:
    data: StoredFile
    index: StoredFile
    records: int
    side: str = ""


class _SegmentSink:
    closed = False

    def __init__(self, sink: Sink) -> None:
        self._sink, self.tell, self.digest = sink, sink.tell, xxhash.xxh3_64()

    def begin_segment(self) -> int:
        self.digest.reset()
        return self.tell()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._sink.write(data)

    def flush(self) -> None:
        """Do nothing: the file is flushed once, when it is moved into place."""

    def close(self) -> None:
        self.closed = True


class RunWriter:
    """Takes batches in key order. `run` is set once both files are in place."""

    run: Run

    def __init__(
        self, sink: _SegmentSink, stream: pa.NativeFile, schema: pa.Schema, compression: str | None
    ) -> None:
        self._sink, self._stream = sink, stream
        options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
        self.ipc = pa.ipc.new_file(stream, schema, options=options)
        # Arrow writes the header with the first batch. An empty one keeps it out of any segment.
        self.ipc.write_batch(pa.RecordBatch.from_pylist([], schema))
        stream.flush()
        self.segments: list[tuple[int, ...]] = []
        self.records = 0

    def write(self, batch: pa.RecordBatch, segment_bytes: int | None = None) -> None:
        """Append the batch as one segment, or as several of about the given size."""
        keys = batch["key"].to_numpy()
        edges = [0, len(batch)]
        if segment_bytes:
            tokens = batch["tokens"]
            per_record = (batch.nbytes - tokens.nbytes) // max(len(batch), 1)
            sizes = np.diff(tokens.offsets) * tokens.type.value_type.byte_width + per_record
            edges = cut(sizes, segment_bytes)
        for first, stop in pairwise(edges if len(batch) else []):
            start = self._sink.begin_segment()
            self.ipc.write_batch(batch.slice(first, stop - first))
            self._stream.flush()
            where = start, self._sink.tell(), self._sink.digest.intdigest()
            self.segments.append((keys[first], keys[stop - 1], *where))
        self.records += len(batch)


@contextmanager
def write_run(
    store: Store, name: str, schema: pa.Schema, side: str = "", compression: str | None = None
) -> Iterator[RunWriter]:
    with store.create(f"{name}.arrow") as sink:
        segments = _SegmentSink(sink)
        # A batch is dozens of small writes, which Arrow joins before they reach Python.
        with pa.BufferedOutputStream(pa.PythonFile(segments, "w"), _BUFFER_BYTES) as stream:
            writer = RunWriter(segments, stream, schema, compression)
            yield writer
            writer.ipc.close()
    index = store.write(f"{name}.index", np.array(writer.segments, _SEGMENT).tobytes())
    writer.run = Run(sink.stored, index, writer.records, side)


def read_range(
    store: Store,
    run: Run,
    schema: pa.Schema,
    start: int = 0,
    stop: int = KEY_SPACE,
    read_bytes: int = 2**62,
) -> Iterator[pa.RecordBatch]:
    """The records with `start <= key < stop`, in order, in reads of about `read_bytes` at most."""
    if start >= stop or not run.records:
        return
    low, high = np.uint64(start), np.uint64(stop - 1)
    numbers = segments_holding(store, run, start, stop)
    segments = _read_index(store, run.index)[numbers.start : numbers.stop]
    edges = cut((segments["stop"] - segments["start"]).astype(np.int64), read_bytes)
    batches = (b for i, j in pairwise(edges) for b in _decode(store, run, schema, segments[i:j]))
    for (first, last, *_), batch in zip(segments.tolist(), batches, strict=True):
        if first < start or last >= stop:
            keys = batch["key"].to_numpy()
            inside = batch[keys.searchsorted(low) : keys.searchsorted(high, "right")]
            # Copy, since a slice would keep its whole segment in memory, for each run that is read.
            batch = pa.concat_batches([inside])
        if len(batch):
            yield batch


def read_around(
    store: Store, run: Run, schema: pa.Schema, keys: NDArray[np.uint64]
) -> Iterator[tuple[slice, list[pa.RecordBatch]]]:
    """Fetch the segments that hold some sorted keys, yielding each read with its slice of keys."""
    index = _read_index(store, run.index)
    first, stop = index["last"].searchsorted(keys), index["first"].searchsorted(keys, "right")
    is_apart = (first[1:] > stop[:-1]) | (np.diff(first // _SEGMENTS_PER_READ) > 0)
    for i, j in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(keys)]):
        yield slice(i, j), list(_decode(store, run, schema, index[first[i] : stop[j - 1]]))


def segments_holding(store: Store, run: Run, start: int, stop: int) -> range:
    """The numbers of the segments that may hold a record with `start <= key < stop`."""
    index, low, high = _read_index(store, run.index), np.uint64(start), np.uint64(stop - 1)
    return range(index["last"].searchsorted(low), index["first"].searchsorted(high, "right"))


def read_segment(store: Store, run: Run, schema: pa.Schema, number: int) -> pa.RecordBatch:
    return next(_decode(store, run, schema, _read_index(store, run.index)[number : number + 1]))


def key_before(store: Store, run: Run, key: int) -> int:
    """Where to start reading so as to get the last record at or before a key."""
    firsts = _read_index(store, run.index)["first"]
    return int(firsts[firsts <= np.uint64(key)].max(initial=0))


def read_segments(store: Store, run: Run, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield a whole run, holding one segment at a time, or a few MB if the store is remote."""
    return read_range(store, run, schema, read_bytes=1 if store.is_local else _REMOTE_READ_BYTES)


def cut(sizes: NDArray[Any], limit: int) -> list[int]:
    """Edges that divide items into consecutive groups of about `limit` in total size."""
    starts = np.cumsum(sizes) - sizes
    return [*np.flatnonzero(np.diff(starts // limit, prepend=-1)).tolist(), len(sizes)]


def _decode(
    store: Store, run: Run, schema: pa.Schema, segments: NDArray[Any]
) -> Iterator[pa.RecordBatch]:
    if not len(segments):
        return
    origin = int(segments["start"][0])
    try:
        content = memoryview(store.read(run.data.path, origin, int(segments["stop"][-1])))
    except FileNotFoundError:
        raise DamagedFileError(run.data.path) from None
    for _, _, start, stop, checksum in segments.tolist():
        segment = content[start - origin : stop - origin]
        if xxhash.xxh3_64_intdigest(segment) != checksum:
            raise DamagedFileError(run.data.path)
        yield pa.ipc.read_record_batch(pa.py_buffer(segment), schema)


@lru_cache(maxsize=256)
def _read_index(store: Store, index: StoredFile) -> NDArray[Any]:
    return np.frombuffer(store.read_intact(index), _SEGMENT)
