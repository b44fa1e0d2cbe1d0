"""Read the start of a file, before any step, and say what share of the file that was."""

import io
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, Any, BinaryIO

from pretok_assets.errors import PretokError
from pretok_assets.io import storage
from pretok_assets.io.disk import address
from pretok_assets.recipe import Source
from pretok_assets.sources.archives import is_candidate, is_zip, open_zip
from pretok_assets.sources.composing import Composer
from pretok_assets.sources.fields import size_of
from pretok_assets.sources.formats import FORMATS, TABLES
from pretok_assets.sources.formats.json_records import value_limit
from pretok_assets.sources.mapping import Call
from pretok_assets.sources.memory import memory_limit, out_of_memory
from pretok_assets.sources.model import Record, SourceFile
from pretok_assets.sources.reading import count, naming, read_unshaped
from pretok_assets.sources.shaping import shaped
from pretok_assets.sources.streams import opened
from pretok_assets.sources.unpacking import DAMAGE, UNPACK
from pretok_assets.sources.walking import excluding

_MAX_EXPANSION, _BYTES_PER_ROW = 32, 8
Read = Callable[[SourceFile], Iterator[Record]]


@memory_limit()
def read_head(
    file: SourceFile, source: Source, max_bytes: int, head_bytes: int
) -> tuple[list[Record], float]:
    """Return the records in about the first `head_bytes` as stored, and their share of the file."""
    read_file = partial(read_unshaped, source=source, max_bytes=max_bytes)
    if file.format in TABLES:
        return _head_of_table(file, source, read_file, head_bytes)
    while True:
        records, share = _cut_head(file, source, read_file, head_bytes)
        if share >= 1:
            return list(read_file(file)), 1.0
        # Either the file is bad, which this read will raise, or its first record is very long.
        if not records:
            next(read_file(file), None)
        is_first_cut = not records[1:] and all(
            record.problem and record.problem.reason != "too_large" for record in records
        )
        if not is_first_cut or head_bytes > value_limit(max_bytes):
            return (records[:-1] or records, share) if records else (list(read_file(file)), 1.0)
        head_bytes *= 2


@memory_limit()
def shape_head(
    file: SourceFile,
    records: list[Record],
    source: Source,
    composer: Composer | None,
    max_bytes: int,
    calls: Mapping[str, Call],
) -> list[Record]:
    try:
        return list(shaped(iter(records), source, composer, max_bytes, calls))
    except MemoryError:
        raise out_of_memory(file) from None


def _cut_head(
    file: SourceFile, source: Source, read_file: Read, head_bytes: int
) -> tuple[list[Record], float]:
    """Read a truncated copy, whose last record may be cut. If the share is 1, nothing is read."""
    with tempfile.NamedTemporaryFile(prefix="pretok-head-") as plain:
        with naming(file), opened(file, head_bytes + 1) as stream:
            copy_head = partial(_copy_zip_head, source) if is_zip(file, stream) else _copy_head
            share = copy_head(file, stream, head_bytes, plain)
        plain.flush()
        records: list[Record] = []
        stored = address(plain.name), plain.tell(), file.version
        copy = SourceFile(
            file.source,
            file.name,
            file.stable_name,
            *stored,
            file.format,
            None,
            attributes=file.attributes,
        )
        with suppress(PretokError):  # the cut may be inside a value, or a character
            records.extend(read_file(copy) if share < 1 else ())
    return records, share


def _copy_head(file: SourceFile, stream: BinaryIO, size: int, plain: IO[bytes]) -> float:
    """Write a file's start, decompressed, and return its share. If that is 1, write nothing."""
    head = stream.read(size)
    if not stream.read(1):
        return 1.0
    if not file.size:
        raise PretokError(f"{file.source}: the server does not say how large {file.name} is.")
    cut: io.BufferedReader[Any] = io.BufferedReader(io.BytesIO(head))
    with suppress(*DAMAGE):  # the compressed stream was cut on purpose
        for block in UNPACK[file.compression](cut):
            if plain.write(block) and plain.tell() > _MAX_EXPANSION * size:
                break
    return cut.tell() / file.size


def _copy_zip_head(
    source: Source, file: SourceFile, stream: Any, size: int, plain: IO[bytes]
) -> float:
    """Copy the first members into a new zip. A truncated zip would have no index."""
    with open_zip(file, stream) as archive, zipfile.ZipFile(plain, "w") as head:
        infos = [
            info
            for info in archive.infolist()
            if is_candidate(info.filename, source) and not excluding(source.exclude, info.filename)
        ]
        left = wanted = min(4 * size, total := sum(info.file_size for info in infos))
        storage.expect(stream, size)
        for info in infos:
            with archive.open(info) as member:
                head.writestr(info.filename, content := member.read(left))
            if (left := left - len(content)) <= 0:
                break
    return wanted / total if total else 1.0


def _head_of_table(
    file: SourceFile, source: Source, read_file: Read, head_bytes: int
) -> tuple[list[Record], float]:
    records: list[Record] = []
    size = 0
    for record in read_file(file):
        records.append(record)
        if (size := size + size_of(record) + _BYTES_PER_ROW) >= head_bytes:
            break
    else:
        return records, 1.0
    with naming(file):
        slicing = FORMATS[file.format].slicing
        parts = slicing.cut(file, source, file.size) if slicing else []
    rows = sum(count(file, source, part)[0] for part in parts)
    # A remote Arrow stream's rows cannot be counted. It is not compressed, so compare sizes.
    return records, len(records) / rows if rows else size / max(file.size, size)
