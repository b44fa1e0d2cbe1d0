"""A `.json` file: JSON Lines, an array of records, or indented objects one after another.

The last two are cut into values by following brackets and strings, so that neither the file nor
an oversized value is ever held whole.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FileFault, too_large
from pretok_assets.sources.formats import json_lines
from pretok_assets.sources.formats.json_records import parser, value_limit
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import text_blocks
from pretok_assets.sources.unpacking import BLOCK_BYTES

_SPANS_LINES = re.compile(rb"\s*(?:\[|\{[ \t]*[\r\n])")
_IN_STRING = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
_TO_QUOTE = re.compile(_IN_STRING, re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"%s")*+' % _IN_STRING, re.DOTALL)
_TO_COMMA = re.compile(rb'(?:[^"\[\]{},]++|"%s")*+' % _IN_STRING, re.DOTALL)


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    if part:
        yield from json_lines.read(file, source, max_bytes, part)
        return
    blocks = text_blocks(file, source)
    head = next(blocks, b"")
    if not _SPANS_LINES.match(head):
        yield from json_lines.records(chain([head], blocks), source, max_bytes)
        return
    parse = parser(source, max_bytes)
    fragments = _fragments(chain([head], blocks), in_array=head.lstrip().startswith(b"["))
    for line, value in _values(fragments, value_limit(max_bytes)):
        yield parse(line, value) if value else Record(line, b"", problem=too_large(max_bytes))


def cut(file: SourceFile, source: Source, slice_bytes: int) -> list[Slice]:
    if _SPANS_LINES.match(next(text_blocks(file, source, stop=2 * BLOCK_BYTES), b"")):
        return []
    return json_lines.cut(file, source, slice_bytes)


def _fragments(blocks: Iterable[bytes], in_array: bool) -> Iterator[tuple[bytes, bool]]:
    """Yield the text in fragments, each with a flag that says whether it ends a value.

    The outer array's brackets and commas are left out.
    """
    level = int(in_array)
    depth, in_string, escape = 0, False, b""
    for block in blocks:
        block, escape, start, at = escape + block, b"", 0, 0
        while True:
            skip = _TO_QUOTE if in_string else _TO_BRACKET if depth > level else _TO_COMMA
            at = skip.match(block, at).end() + 1  # type: ignore[union-attr]
            mark = block[at - 1 : at]
            if mark in (b"", b"\\"):
                yield block[start : at - 1], False
                escape = mark
                break
            if mark == b'"':
                in_string = not in_string
                continue
            before, depth = depth, depth + (mark in b"[{") - (mark in b"]}")
            if depth < 0 or (before < level and mark != b"["):
                raise FileFault("is not valid JSON: its brackets do not match.")
            if mark == b"," or min(before, depth) < level:
                yield block[start : at - 1], True
                start = at
            elif depth == 0:
                yield block[start:at], True
                start = at
    if depth or in_string:
        raise FileFault("is cut short: it ends inside a JSON value.\nDownload or write it again.")
    yield b"", True


def _values(fragments: Iterable[tuple[bytes, bool]], limit: int) -> Iterator[tuple[int, bytes]]:
    """Yield each value with its first line. One over `limit` is yielded empty, without waiting."""
    started: list[bytes] = []
    line = first_line = 1
    size = 0
    for fragment, is_last in fragments:
        line += fragment.count(b"\n")
        if not size:
            fragment = fragment.lstrip()
            first_line = line - fragment.count(b"\n")
        if size <= limit:
            size += len(fragment)
            started.append(fragment)
            if size > limit:
                started.clear()
                yield first_line, b""
        if is_last:
            if 0 < size <= limit:
                # Replace the list, or a long value would be in memory twice.
                started = [b"".join(started)]
                yield first_line, started[0]
            started, size = [], 0
