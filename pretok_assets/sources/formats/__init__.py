"""The formats that a corpus comes in. A new one is a module here and an entry in `FORMATS`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pretok_assets.recipe import Source
from pretok_assets.sources.formats import (
    arrow,
    delimited,
    json_file,
    json_lines,
    parquet,
    text,
    wet,
)
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.unpacking import COMPRESSIONS


@dataclass(frozen=True)
class Slicing:
    cut: Callable[[SourceFile, Source, int], list[Slice]]
    count: Callable[[SourceFile, Source, Slice], tuple[int, int]]


@dataclass(frozen=True)
class SourceFormat:
    extensions: tuple[str, ...]
    read: Callable[[SourceFile, Source, int, Slice | None], Iterator[Record]]
    slicing: Slicing | None = None


FORMATS = {
    "jsonl": SourceFormat(
        (".jsonl", ".ndjson"), json_lines.read, Slicing(json_lines.cut, json_lines.count)
    ),
    "json": SourceFormat((".json",), json_file.read, Slicing(json_file.cut, json_lines.count)),
    "parquet": SourceFormat((".parquet", ".pq"), parquet.read, Slicing(parquet.cut, parquet.count)),
    "arrow": SourceFormat((".arrow", ".feather"), arrow.read, Slicing(arrow.cut, arrow.count)),
    "csv": SourceFormat((".csv",), delimited.read),
    "tsv": SourceFormat((".tsv",), delimited.read),
    "text": SourceFormat((".txt", ".text", ".md"), text.read),
    "wet": SourceFormat((".wet", ".warc"), wet.read),
}
TABLES = ("parquet", "arrow")
ARCHIVE = "archive"
"""Stands in for the format of an archive, whose members each have their own."""
_BY_EXTENSION = {extension: name for name, kind in FORMATS.items() for extension in kind.extensions}
_BY_EXTENSION |= dict.fromkeys((".tar", ".zip"), ARCHIVE)
_SHORT_FOR = {".tgz": "gzip", ".tbz2": "bz2", ".txz": "xz", ".tzst": "zstd"}


class FileType(NamedTuple):
    stem: str
    format: str | None
    compression: str | None


def file_type(path: str) -> FileType:
    """Split a path into its stem, and the format and compression that its extensions name."""
    stem, dot, extension = path.rpartition(".")
    if compression := _SHORT_FOR.get(dot + extension.lower()):
        return FileType(stem, ARCHIVE, compression)
    if compression := COMPRESSIONS.get(dot + extension.lower()):
        path = stem
        stem, dot, extension = path.rpartition(".")
    known = _BY_EXTENSION.get(dot + extension.lower())
    return FileType(stem if known else path, known, compression)
