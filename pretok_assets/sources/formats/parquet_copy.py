"""Download the wanted columns of a remote row group once each, in file order.

pyarrow alternates between the columns, and each switch would cost a request whose read-ahead is
thrown away.
Cost: one row group's wanted columns on the temporary disk.
"""

import io
from bisect import bisect_left
from collections.abc import Iterable
from typing import IO, Any

from pretok_assets.io import storage
from pretok_assets.sources.formats.parquet_chunks import Chunk
from pretok_assets.sources.unpacking import BLOCK_BYTES

HEAD_BYTES = 1 << 23
"""How much of a column chunk to copy at first, since `pretok plan` reads only its start."""
GAP_BYTES = 1 << 19
"""Unwanted bytes up to this many are downloaded, since that is quicker than another request."""


class LocalCopy(storage.Ranged):
    """A remote file with some ranges copied to `spool`, a sparse file with the same offsets."""

    def __init__(self, remote: io.BufferedReader, size: int, spool: IO[bytes]) -> None:
        super().__init__(size)
        self._remote, self._spool = remote, spool
        self._copied: dict[Chunk, int] = {}
        self._run_stops: list[int] = []

    def plan(self, chunks: Iterable[Chunk]) -> None:
        """Declare every chunk to be copied, so that one request can serve many row groups."""
        stops: list[int] = []
        for chunk in sorted(chunks, key=lambda chunk: chunk.start):
            if not 0 <= chunk.start <= chunk.stop <= self._size:
                raise EOFError("its footer places a column outside it")
            is_near = stops and chunk.start - stops[-1] <= GAP_BYTES
            stops.append(max(chunk.stop, stops.pop()) if is_near else chunk.stop)
        self._run_stops = stops

    def start_group(self, chunks: list[Chunk]) -> None:
        """Discard the last row group's chunks, and copy the start of each of these."""
        self._copied.clear()
        self._spool.truncate(0)
        is_whole = all(chunk.stop - chunk.start <= HEAD_BYTES for chunk in chunks)
        for chunk in sorted(chunks, key=lambda chunk: chunk.start):
            stop = min(chunk.stop, chunk.start + HEAD_BYTES)
            run_stop = self._run_stops[bisect_left(self._run_stops, stop)]
            storage.expect(self._remote, run_stop if is_whole else stop)
            self._download(chunk.start, stop)
            self._copied[chunk] = stop

    def _extend(self, chunk: Chunk, needed: int) -> None:
        """Copy four times as much of a chunk, so that even a huge one takes few requests."""
        copied = self._copied[chunk]
        stop = min(chunk.stop, max(needed, chunk.start + 4 * (copied - chunk.start)))
        storage.expect(self._remote, stop)
        self._download(copied, stop)
        self._copied[chunk] = stop

    def _download(self, start: int, stop: int) -> None:
        if start >= stop:
            return
        if 0 < (gap := start - self._remote.tell()) <= GAP_BYTES:
            self._remote.read(gap)
        self._remote.seek(start)
        self._spool.seek(start)
        for at in range(start, stop, BLOCK_BYTES):
            self._spool.write(self._remote.read(min(BLOCK_BYTES, stop - at)))

    def readinto(self, buffer: Any) -> int:
        at, stop = self._position, self._position + len(buffer)
        holder: Any = self._remote
        for chunk, copied in self._copied.items():
            if chunk.start <= at and stop <= chunk.stop:
                if stop > copied:
                    self._extend(chunk, stop)
                holder = self._spool
                break
        else:
            storage.expect(self._remote, stop)
        holder.seek(at)
        self._position += (count := int(holder.readinto(buffer)))
        return count
