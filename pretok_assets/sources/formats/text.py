"""Plain text: a file is one document, or is cut at each `separator`.

A line end in the separator matches LF, CR LF or CR. The documents keep their own line ends. If the
separator is only line ends, any further ones next to it count as blank lines between documents.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import EncodingFault, SettingFault, too_large
from pretok_assets.sources.fields import fields_to_read
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import text_blocks

_LINE_END = rb"(?:\n|\r\n?+)"
_END_MARKER = re.compile(
    rb"<(?:\||\xef\xbd\x9c)?(?:end.{0,3}of.{0,3}(?:text|sentence|document)|eo[sd]|/s)"
    rb"(?:\||\xef\xbd\x9c)?>|\[EOS]",
    re.IGNORECASE,
)
_MORE_TEXT, _STRUCK = re.compile(rb"\S"), re.compile(rb"[^\n>]<s>.*\Z")


def _separator_in(text: bytes) -> str | None:
    """Find a marker such as `<|endoftext|>` that seems to separate documents in this text.

    It must fill a line, start or end two, or occur ten times. One at the very end does not count.
    """
    score: Counter[bytes] = Counter()
    for found in _END_MARKER.finditer(text):
        starts_line = text[found.start() - 1 : found.start()] in b"\r\n"
        ends_line = text[found.end() : found.end() + 1] in b"\r\n"
        if found.start() == 0 or _MORE_TEXT.search(text, found.end()):
            is_markup = found[0].lower() == b"</s>"  # in HTML this ends a strikethrough
            is_struck = is_markup and _STRUCK.search(text, found.start() - 500, found.start())
            score[found[0]] += 5 * (starts_line + (ends_line and not is_struck)) or not is_markup
        if score[found[0]] >= 10:
            return found[0].decode(errors="replace")
    return None


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    blocks = text_blocks(file, source)
    if source.separator:
        return _separated(blocks, source.separator.encode(), source, max_bytes)
    return _whole(blocks, source, max_bytes)


def _whole(blocks: Iterable[bytes], source: Source, max_bytes: int) -> Iterator[Record]:
    taken = bytearray()
    for block in blocks:
        taken += block
        if len(taken) > max_bytes:
            break
    text = bytes(taken)
    if source.separator is None and (marker := _separator_in(text)):
        raise SettingFault(
            f"which would be one document, has {marker} between what look like several.\n"
            f'Set `separator: "{marker}"` on this source, or `separator: false` to keep it whole.'
        )
    is_too_large = len(text) > max_bytes
    yield Record(1, b"", problem=too_large(max_bytes)) if is_too_large else _record(1, text, source)


def _separated(
    blocks: Iterable[bytes], separator: bytes, source: Source, max_bytes: int
) -> Iterator[Record]:
    started: list[bytes] = []
    line = first_line = 1
    size = 0
    separator_lines, is_blank = _line_ends(separator), not separator.strip(b"\r\n")
    for fragment, is_last in _fragments(blocks, separator):
        line += _line_ends(fragment)
        if size <= max_bytes:
            size += len(fragment)
            started.append(fragment)
            if size > max_bytes:
                started.clear()
                yield Record(first_line, b"", problem=too_large(max_bytes))
        if is_last:
            text = b"".join(started)
            if inner := text.strip(b"\r\n"):
                if is_blank and len(inner) < len(text):
                    first_line += _line_ends(text[: text.index(inner[:1])])
                    text = inner
                yield _record(first_line, text, source)
            line = first_line = line + separator_lines
            started, size = [], 0


def _fragments(blocks: Iterable[bytes], separator: bytes) -> Iterator[tuple[bytes, bool]]:
    """The text between separators, and whether a document ends with each part."""
    pattern = re.compile(_LINE_END.join(map(re.escape, re.split(_LINE_END, separator))))
    separator = re.sub(_LINE_END, b"\n", separator)
    held = b""
    for block in blocks:
        block = held + block
        *whole, rest = pattern.split(block) if b"\r" in block else block.split(separator)
        for text in whole:
            yield text, True
        # The end of this block may be the start of a separator.
        keep = max(0, len(rest) - 2 * len(separator))
        keep -= rest.endswith(b"\r", 0, keep)
        yield rest[:keep], False
        held = rest[keep:]
    yield held, True


def _line_ends(text: bytes) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def _record(line: int, text: bytes, source: Source) -> Record:
    try:
        decoded = text.decode()
    except UnicodeDecodeError as error:
        raise EncodingFault(source.encoding, line + _line_ends(text[: error.start])) from None
    return Record(line, text, fields={"text": decoded} if fields_to_read(source) else None)
