"""Read the start of a file, and say what share of the file that was."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pretok_assets.errors import PretokError
from pretok_assets.recipe import Source
from pretok_assets.sources.formats import FORMATS
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.places.disk import address
from pretok_assets.sources.reading import DAMAGE, count, naming, read
from pretok_assets.sources.streams import UNPACK, opened

_MAX_EXPANSION = 32


def read_head(
    file: SourceFile, source: Source, max_bytes: int, head_bytes: int
) -> tuple[list[Record], float]:
    """The records in about the first `head_bytes` as stored, and their share of the file."""
    if file.format in ("parquet", "arrow"):
        return _head_of_table(file, source, max_bytes, head_bytes)
    with naming(file), opened(file) as stream:
        head, is_whole = stream.read(head_bytes), not stream.read(1)
    if is_whole:
        return list(read(file, source, max_bytes)), 1.0
    if not file.size:
        raise PretokError(f"{file.source}: the server does not say how large {file.name} is.")
    records: list[Record] = []
    with tempfile.NamedTemporaryFile(prefix="pretok-head-") as plain:
        cut: io.BufferedReader[Any] = io.BufferedReader(io.BytesIO(head))
        with suppress(*DAMAGE):  # it ends in the middle of the stream, on purpose
            for block in UNPACK[file.compression](cut):
                if plain.write(block) and plain.tell() > _MAX_EXPANSION * head_bytes:
                    break
        plain.flush()
        copy = replace(file, url=address(plain.name), size=plain.tell(), compression=None)
        try:
            records.extend(read(copy, source, max_bytes))
        except PretokError:  # the last record is cut too, perhaps inside a character
            if not records:
                return list(read(file, source, max_bytes)), 1.0
    return records[:-1] or records, cut.tell() / file.size


def _head_of_table(
    file: SourceFile, source: Source, max_bytes: int, head_bytes: int
) -> tuple[list[Record], float]:
    records: list[Record] = []
    size = 0
    for record in read(file, source, max_bytes):
        records.append(record)
        if (size := size + len(record.text) + 16) >= head_bytes:
            break
    else:
        return records, 1.0
    rows = sum(count(file, source, part)[0] for part in _whole(file, source))
    # A remote Arrow stream cannot be counted, but it is not compressed either.
    return records, len(records) / rows if rows else size / max(file.size, size)


def _whole(file: SourceFile, source: Source) -> Iterator[Slice]:
    if slicing := FORMATS[file.format].slicing:
        with naming(file):
            yield from slicing.cut(file, source, file.size)
