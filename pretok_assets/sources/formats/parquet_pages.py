"""What the headers of Parquet's pages say about the memory that decoding them will take.

pyarrow shows only a column's totals, and unpacks a page whole, however large it is. A header is a
struct in Thrift's compact protocol.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from pretok_assets.sources.formats.parquet_chunks import Chunk, NotCopied

_DICTIONARY_PAGE = 2
_DICTIONARY_ENCODINGS, _SHARED_PREFIXES = (2, 8), 7
_VALUE_BYTES = 16


@dataclass(frozen=True)
class Page:
    held_bytes: int
    """The stored size plus the decompressed size, which counts twice for a dictionary."""
    row_bytes: int
    """Any n consecutive rows decode to at most n times this, plus the pages at their two ends."""


def pages_of(stream: BinaryIO, chunk: Chunk, stop: int) -> Iterator[Page]:
    """Yield the pages that start before `stop`, ending at damage, which the reader will report."""
    at, dictionary_bytes = chunk.start, 0
    with suppress(LookupError, TypeError, ValueError, RecursionError, NotCopied):
        while 0 <= at < stop:
            stream.seek(at)
            header = _struct(stream)
            kind, size, stored = header[1], header[2], header[3]
            if not (0 <= size <= chunk.unpacked_bytes and 0 <= stored <= chunk.stop - at):
                return
            at = stream.tell() + stored
            if kind == _DICTIONARY_PAGE:
                dictionary_bytes = size
                yield Page(stored + 2 * size, 0)
            else:
                values, encoding = (header[5][1], header[5][2]) if 5 in header else _v2(header[8])
                shared = dictionary_bytes * (encoding in _DICTIONARY_ENCODINGS) * chunk.is_expanded
                each = _VALUE_BYTES + (size if encoding == _SHARED_PREFIXES else shared)
                whole = size + values * each
                yield Page(stored + size, whole if chunk.is_repeated else whole // max(values, 1))


def _v2(header: dict[int, Any]) -> tuple[int, int]:
    return header[1], header[4]


def _struct(stream: BinaryIO) -> dict[int, Any]:
    """Read a Thrift struct, by field number. It knows only the types that a page header uses."""
    fields: dict[int, Any] = {}
    number = 0
    while mark := stream.read(1)[0]:
        step, kind = divmod(mark, 16)
        number = number + step if step else _signed(stream)
        if kind in (4, 5, 6):
            fields[number] = _signed(stream)
        elif kind == 8:
            stream.seek(_unsigned(stream) % 2**31, 1)
        elif kind == 12:
            fields[number] = _struct(stream)
        elif kind not in (1, 2):
            raise ValueError("no page's header has such a field")
    return fields


def _signed(stream: BinaryIO) -> int:
    number = _unsigned(stream)
    return (number >> 1) ^ -(number & 1)


def _unsigned(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("the number does not end")
