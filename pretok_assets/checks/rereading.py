"""Read the start of a file of each source again, with Python's own libraries and no more.

These readers know none of the real ones' rules for bad records or headers. They list every text
that the file's start might hold, and a stored document must be among them.
"""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.engine.database import Database
from pretok_assets.engine.stage import Unit
from pretok_assets.recipe import Source
from pretok_assets.sources import SourceFile, places, require_unchanged
from pretok_assets.sources.reading import naming
from pretok_assets.store.manifests import Manifest
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import TEXTS

_DOCUMENTS = 50
_HEADER_LINES = 1000
_FIRST_BYTES, _MOST_BYTES = 2**18, 2**24
_START_CHARACTERS = 2**15
"""Of a text file that is one document, this much is compared."""
_ANY_ID = None
_SPLIT_NAME = re.compile(r"(?:^|/)(train|val|test)(?:ing|id|idation)?(?=[-_0-9]*[./])")
_UNPACK: dict[str | None, Callable[[Any], Any]] = {
    None: lambda stream: stream,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
Candidate = tuple[Any, str | None]
"""A text and its id."""


class Chosen(NamedTuple):
    blocks: list[tuple[tuple[SourceFile, ...], Run]]
    """For each source and format, a block that starts with a file's start, and its files."""
    splits: dict[str, dict[str, str]]
    """For each source, the splits that its files are named for, with one such file."""


def choose_files(made: Iterable[tuple[Unit, Manifest]]) -> Chosen:
    blocks: dict[tuple[str, str], tuple[tuple[SourceFile, ...], Run]] = {}
    splits: dict[str, dict[str, str]] = {}
    for unit, manifest in made:
        piece, run = unit.inputs, next((run for run in manifest.runs if run.records), None)
        if run and not (piece.part and piece.part.first_ordinal):
            blocks.setdefault((piece.source, piece.files[0].format), (piece.files, run))
        for file in piece.files:
            names = _SPLIT_NAME.findall(file.name)
            if len(names) == 1 and not file.url.startswith("hf://"):  # where a card decides
                splits.setdefault(file.source, {})[names[0]] = file.name
    return Chosen(list(blocks.values()), splits)


def read_sources_again(database: Database, sources: list[Source], chosen: Chosen) -> pa.Table:
    by_name, rows = {source.name: source for source in sources}, list[dict[str, Any]]()
    for files, run in chosen.blocks:
        stored = _first_documents(database, run)
        (file,) = (file for file in files if file.name == stored[0]["file"])
        rows += compare_with_file(stored, file, by_name[file.source])
    for name, named in chosen.splits.items():
        if (wanted := _SPLIT_NAME.findall(f"{by_name[name].split}/")) and wanted[0] in named:
            others = (file for split, file in named.items() if split != wanted[0])
            rows += [{"source": name, "file": f, "fault": "is of another split"} for f in others]
    columns = {"source": "string", "file": "string", "line": "int64", "fault": "string"}
    return pa.Table.from_pylist(rows, pa.schema(columns))


def compare_with_file(
    stored: list[dict[str, Any]], file: SourceFile, source: Source
) -> Iterator[dict[str, Any]]:
    """Those of a file's documents that a reading of its start covers, each with any `fault`."""
    with naming(file), places.of(file.url).open(file.url, file.size, file.version) as stream:
        candidates, covered = _read_plainly(stream, file, source, stored)
    for document in (each for each in stored if each["ordinal"] < covered):
        is_text = (source.format or file.format) == "text"
        text = _as_compared(document["text"], source) if is_text else document["text"]
        if not text or (text, document["id"]) in candidates or (text, _ANY_ID) in candidates:
            yield document
        else:
            require_unchanged(file)
            yield document | {"fault": "has another text or id than its file gives"}


def _first_documents(database: Database, run: Run) -> list[dict[str, Any]]:
    """Of the block's first file. One segment bounds their size."""
    store = database.context.store
    documents = next(s for s in read_segments(store, run, TEXTS) if len(s))[:_DOCUMENTS].to_pylist()
    return [document for document in documents if document["file"] == documents[0]["file"]]


def _read_plainly(
    stream: BinaryIO, file: SourceFile, source: Source, stored: list[dict[str, Any]]
) -> tuple[set[Candidate], float]:
    """The candidates, and how many of the file's records they surely cover."""
    kind = source.format or file.format
    if kind in ("parquet", "arrow"):
        return set(_from_table(stream, kind, source, {d["ordinal"] for d in stored})), float("inf")
    unpacked, head, size = _UNPACK[file.compression](stream), bytearray(), _FIRST_BYTES
    while True:
        with suppress(gzip.BadGzipFile, lzma.LZMAError):  # padding after the last frame
            while len(head) < size and (more := unpacked.read(min(size - len(head), 2**12))):
                head += more
        text = head.decode(source.encoding, "replace").removeprefix("\ufeff")
        readings = _READERS[kind](text, source)
        # The head may end inside a record, and a plain reader may count more than there are.
        covered = min(map(len, readings), default=0) // 2 if len(head) == size else float("inf")
        if kind == "text" and not source.separator and len(text.strip()) > _START_CHARACTERS * 2:
            covered = float("inf")
        if covered > stored[0]["ordinal"] or size >= _MOST_BYTES:
            return {each for reading in readings for each in reading}, covered
        size *= 4


def _as_compared(text: str, source: Source) -> str:
    plain = text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
    return plain if source.separator else plain[:_START_CHARACTERS]


def _from_text(text: str, source: Source) -> list[list[Candidate]]:
    separator = re.sub("\r\n?", "\n", source.separator or "")
    parts = re.sub("\r\n?", "\n", text).split(separator) if separator else [text]
    return [[(inner, "") for part in parts if (inner := _as_compared(part, source))]]


def _from_json(text: str, source: Source) -> list[list[Candidate]]:
    found, decoder, start, at = [], json.JSONDecoder(), re.compile(r'\{\s*"'), 0
    while match := start.search(text, at):
        try:
            record, at = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError):
            at = match.start() + 1
        else:
            found.append(_candidate(record, source))
    return [found]


def _from_delimited(text: str, source: Source) -> list[list[Candidate]]:
    """A reading for each delimiter and spacing, from the first line that names the column."""
    csv.field_size_limit(2**31 - 1)
    readings, lines = list[list[Candidate]](), io.StringIO(text, newline="").readlines()
    for number in range(min(len(lines), _HEADER_LINES)):
        for delimiter, is_spaced in product(",;\t|", (False, True)):
            dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": is_spaced}
            header = next(csv.reader([lines[number]], **dialect))
            if texts := _columns(header, source.text_field):
                reader = csv.reader(lines[number + 1 :], strict=True, **dialect)
                rows = [[*row, *[""] * len(header)] for row in _valid_rows(reader) if any(row)]
                for at, id_at in product(texts, _columns(header, source.id_field) or [-1]):
                    readings.append([(r[at], r[id_at]) for r in rows])
        if readings:
            break
    return readings


def _columns(header: list[str], name: str) -> list[int]:
    return [
        n
        for n, cell in enumerate(header)
        if cell.strip(' "').casefold() == name.strip(' "').casefold()
    ]


def _valid_rows(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    while True:
        with suppress(csv.Error):
            yield from reader
            return


def _from_table(stream: BinaryIO, kind: str, source: Source, rows: set[int]) -> Iterator[Candidate]:
    fields = [source.text_field, source.id_field]
    if kind == "parquet":
        batches = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False).iter_batches(
            16, columns=fields, use_threads=False
        )
    else:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
    first = 0
    for batch in batches:
        for row in (row - first for row in rows if 0 <= row - first < len(batch)):
            yield _candidate(
                dict(zip(batch.column_names, (c[row] for c in batch.columns), strict=True)), source
            )
        if (first := first + len(batch)) > max(rows):
            return


def _candidate(record: Any, source: Source) -> Candidate:
    """Only an id that is a string or a 64-bit number has one plain spelling."""
    text, id_ = _field(record, source.text_field), _field(record, source.id_field)
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    is_plain = isinstance(id_, str) or (type(id_) is int and abs(id_) < 2**63)
    id_ = "" if id_ is None else str(id_) if is_plain else _ANY_ID
    text, id_ = (
        re.sub("[\ud800-\udfff]", "\ufffd", each) if isinstance(each, str) else None
        for each in (text, id_)
    )
    return text, id_


def _field(value: Any, name: str) -> Any:
    if not isinstance(value, dict | pa.StructScalar):
        return None
    if name not in value:
        dots = (found.start() for found in re.finditer(r"\.", name))
        return next(
            (_field(value[name[:n]], name[n + 1 :]) for n in dots if name[:n] in value), None
        )
    with suppress(OverflowError, ValueError):  # a date that Python cannot hold
        return value[name].as_py() if isinstance(value[name], pa.Scalar) else value[name]
    return ...


_READERS = {
    "text": _from_text,
    "jsonl": _from_json,
    "json": _from_json,
    "csv": _from_delimited,
    "tsv": _from_delimited,
}
