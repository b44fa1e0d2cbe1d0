"""JSON Lines. A slice is a range of bytes, and holds the lines that start inside it."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import pairwise

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import too_large
from pretok_assets.sources.formats.json_records import parser, value_limit
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import UTF8, text_blocks


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    first_line = part.first_line if part else 1
    return records(text_blocks(file, source, part), source, max_bytes, first_line)


def records(
    blocks: Iterable[bytes], source: Source, max_bytes: int, first_line: int = 1
) -> Iterator[Record]:
    parse = parser(source, max_bytes)
    for number, line in enumerate(_lines(blocks, value_limit(max_bytes)), first_line):
        if line is None:
            yield Record(number, b"", problem=too_large(max_bytes))
        elif line and not line.isspace():
            yield parse(number, line)


def cut(file: SourceFile, source: Source, slice_bytes: int) -> list[Slice]:
    if source.encoding not in UTF8:
        return []
    parts = -(-file.size // slice_bytes)
    return [Slice(*ends) for ends in pairwise(file.size * n // parts for n in range(parts + 1))]


def count(file: SourceFile, source: Source, part: Slice) -> tuple[int, int]:
    lines = blank = 0
    for line in _lines(text_blocks(file, source, part), limit=0):
        lines += 1
        blank += line is not None and (not line or line.isspace())
    return lines - blank, lines


def _lines(blocks: Iterable[bytes], limit: int) -> Iterator[bytes | None]:
    """Yield each line, or None for a line as soon as it exceeds `limit`."""
    started: list[bytes] = []
    size, refused = 0, False
    for block in blocks:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = BytesIO(block).readlines()  # ten times as fast as `split`
        head, *rest = [*lines, b""] if block[-1:] in b"\n" else lines
        if not refused:
            size += len(head)
            started.append(head)
            if size > limit:
                # A blank line is no record, however long it is.
                refused = any(piece.strip() for piece in started)
                started.clear()
                if refused:
                    yield None
        if rest:
            if not refused:
                # Replace the list, or a long line would be in memory twice.
                started = [b"".join(started)]
                yield started[0]
            started = [rest.pop()]
            size, refused = len(started[0]), False
            yield from rest
    if size and not refused:
        yield b"".join(started)
