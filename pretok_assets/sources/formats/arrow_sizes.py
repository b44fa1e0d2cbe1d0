"""How much memory an Arrow file's batches will take, from their headers alone.

pyarrow decompresses a batch whole, and cannot tell its size beforehand. The headers and the footer
are FlatBuffers tables, laid out as in Arrow's `Message.fbs` and `File.fbs`.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

_DICTIONARY, _BATCH = 2, 3
_MAX_HEADER_BYTES = 1 << 26
_MAX_RATIO = {0: 256, 1: 2**15}
"""The highest possible compression ratio, by codec: LZ4 is 0 and zstd is 1."""
_NEGLIGIBLE_BYTES = 1 << 22


class Message(NamedTuple):
    is_dictionary: bool
    is_compressed: bool
    held_bytes: int
    """The stored size plus, if it is compressed, the decompressed size."""


class _Table(NamedTuple):
    data: bytes
    at: int

    def number(self, field: int, code: str) -> int:
        at = self._place(field)
        return _unpack(code, self.data, at) if at else 0

    def table(self, field: int) -> "_Table | None":
        at = self._place(field)
        return _Table(self.data, at + _unpack("I", self.data, at)) if at else None

    def structs(self, field: int, codes: str) -> list[tuple[int, ...]]:
        if not (vector := self.table(field)):
            return []
        size = _unpack("I", self.data, vector.at) * struct.calcsize(f"<{codes}")
        return list(struct.iter_unpack(f"<{codes}", self.data[vector.at + 4 :][:size]))

    def _place(self, field: int) -> int:
        index, slot = self.at - _unpack("i", self.data, self.at), 4 + 2 * field
        is_known = slot < _unpack("H", self.data, index)
        offset = _unpack("H", self.data, index + slot) if is_known else 0
        return offset and self.at + offset


def messages(stream: BinaryIO, is_indexed: bool) -> Iterator[Message]:
    """Yield a file's batches and dictionaries, stopping at damage, which the reader will report."""
    size = stream.seek(0, 2)
    with suppress(struct.error, EOFError):
        starts = _indexed_starts(stream, size) if is_indexed else [0]
        for start in starts:
            header, body = _header(stream, start, size)
            if not is_indexed:
                starts.append(body + max(0, header.number(3, "q")))
            kind, batch = header.number(1, "B"), header.table(2)
            batch = batch.table(1) if batch and kind == _DICTIONARY else batch
            if batch and kind in (_DICTIONARY, _BATCH):
                held = _held_bytes(stream, batch, body, size)
                yield Message(kind == _DICTIONARY, bool(batch.table(3)), held)


def _indexed_starts(stream: BinaryIO, size: int) -> list[int]:
    length = _unpack("i", _read(stream, size - 10, 4, size))
    footer = _root(_read(stream, size - 10 - length, length, size))
    return [block[0] for field in (2, 3) for block in footer.structs(field, "qi4xq")]


def _header(stream: BinaryIO, at: int, size: int) -> tuple[_Table, int]:
    """Read a message's header, and return it with the offset of the message's body."""
    if (length := _unpack("i", _read(stream, at, 4, size))) == -1:
        length = _unpack("i", _read(stream, (at := at + 4), 4, size))
    return _root(_read(stream, at + 4, length, size)), at + 4 + length


def _held_bytes(stream: BinaryIO, batch: _Table, body: int, size: int) -> int:
    """Add up a batch's buffers. Reading a compressed size may cost a request, so skip tiny ones."""
    total, codec = 0, batch.table(3)
    ratio = _MAX_RATIO.get(codec.number(0, "b"), 0) if codec else 0
    for offset, length in batch.structs(2, "qq"):
        if length > 0 and 0 <= body + offset <= size - length:
            total += length
            if length * ratio > _NEGLIGIBLE_BYTES:
                stated = _unpack("q", _read(stream, body + offset, 8, size))
                total += stated if 0 < stated <= length * ratio else 0
    return total


def _read(stream: BinaryIO, at: int, length: int, size: int) -> bytes:
    if not (0 < length <= _MAX_HEADER_BYTES and 0 <= at <= size - length):
        raise EOFError
    stream.seek(at)
    return stream.read(length)


def _root(data: bytes) -> _Table:
    return _Table(data, _unpack("I", data))


def _unpack(code: str, data: bytes, at: int = 0) -> int:
    return int(struct.unpack_from(f"<{code}", data, at)[0])
