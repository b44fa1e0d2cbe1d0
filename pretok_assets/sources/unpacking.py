"""Decompress a stream into blocks of bounded size, and read such blocks as a file again.

A compressed file that is cut or corrupt anywhere, in any of its frames, raises.
"""

import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedReader, RawIOBase
from typing import Any

import pyarrow as pa
from isal import igzip
from isal.igzip_lib import IsalError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 1 << 18
COMPRESSIONS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".bz2": "bz2",
    ".xz": "xz",
}
DAMAGE: tuple[Any, ...] = (
    *(OSError, EOFError, UnicodeError, pa.ArrowException, tarfile.TarError, zipfile.BadZipFile),
    *(lzma.LZMAError, IsalError, zlib.error, zstd.ZstdError),
)
"""What the decoders raise."""


def plain_blocks(stream: Any) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK_BYTES), b"")


def _gzip(stream: BufferedReader) -> Iterator[bytes]:
    return plain_blocks(igzip.open(stream))  # type: ignore[no-untyped-call]


def open_zstd(stream: Any) -> Any:
    """Open zstd with the largest window allowed, since Pushshift's dumps need all 2 GB of it."""
    return zstd.ZstdFile(stream, options={zstd.DecompressionParameter.window_log_max: 31})


def _xz(stream: BufferedReader) -> Iterator[bytes]:
    """Decompress xz. `lzma.open` would silently drop a damaged later frame as trailing junk."""
    frame = lzma.LZMADecompressor()
    for data in plain_blocks(stream):
        while data or not (frame.eof or frame.needs_input):
            if frame.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                frame = lzma.LZMADecompressor()
            if block := frame.decompress(data, BLOCK_BYTES):
                yield block
            data = frame.unused_data
    if not frame.eof:
        raise EOFError("it ends inside a frame")


UNPACK: dict[str | None, Callable[[BufferedReader], Iterator[bytes]]] = {
    None: plain_blocks,
    "gzip": _gzip,
    "zstd": lambda stream: plain_blocks(open_zstd(stream)),
    "bz2": lambda stream: plain_blocks(pa.CompressedInputStream(stream, "bz2")),
    "xz": _xz,
}


class _Blocks(RawIOBase):
    position = last_nonzero = 0

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._held = blocks, memoryview(b"")
        self._error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the whole buffer, so that one `peek` sees enough of the file's start."""
        filled = 0
        while filled < len(buffer) and (self._held or self._advance()):
            taken, self._held = (
                self._held[: len(buffer) - filled],
                self._held[len(buffer) - filled :],
            )
            buffer[filled : (filled := filled + len(taken))] = taken
        return filled

    def _advance(self) -> bool:
        try:
            block = next(self._blocks, b"")
        except Exception as error:
            self._error = error
            raise
        if inner := len(block.rstrip(b"\0")):
            self.last_nonzero = self.position + inner
        self.position, self._held = self.position + len(block), memoryview(block)
        return bool(block)

    def raise_swallowed(self) -> None:
        """Raise the error that a reader swallowed by taking it for the end of the file."""
        if self._error:
            raise self._error


def as_file(blocks: Iterator[bytes]) -> "BufferedReader[Any]":
    return BufferedReader(_Blocks(blocks))
