"""Read the start of a file with only Python's own libraries and PyArrow.

These readers know none of the real readers' rules for bad records or headers. Instead they list
every record that the file's start might hold, and a stored document must match one of them.
"""

import bz2
import csv
import gzip
import io
import json
import lzma
import mmap
import re
import sys
import tarfile
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.recipe import Source
from pretok_assets.sources.formats import file_type
from pretok_assets.sources.unpacking import open_zstd

Records = list[dict[str, Any]]
BESIDE_MESSAGES = ("system", "system_prompt", "tools", "functions", "chat_template_kwargs")
_HEADER_LINES = 1000
_HELD_BYTES = 2**26
UNPACK: dict[str | None, Callable[[Any], Any]] = {
    None: lambda stream: stream,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": open_zstd,
}
_WET_FIELDS = {"Record-ID": "id", "Target-URI": "url", "Date": "date"}
_WET_FIELDS["Identified-Content-Language"] = "language"


def open_member(stream: Any, path: str, is_zip: bool) -> Any:
    """Open a member of an archive, or of an archive inside it. `None` if it is not there."""
    entries: Iterator[tuple[str, Any]]
    if is_zip:
        archive = zipfile.ZipFile(stream)
        entries = ((info.filename, info) for info in archive.infolist())
        extract: Any = archive.open
    else:
        tar = tarfile.open(fileobj=stream, mode="r|")  # noqa: SIM115  # its stream is closed for it
        entries, extract = ((info.name, info) for info in tar if info.isfile()), tar.extractfile
    for name, info in entries:
        name = re.sub(r"^(\.?\.?/)*", "", name.encode(errors="replace").decode())
        if f"{path}/".startswith(f"{name}/"):
            content = UNPACK[file_type(name).compression](extract(info))
            return content if path == name else open_member(content, path[len(name) + 1 :], False)
    return None


def read_head(head: bytes, kind: str, source: Source, is_cut: bool) -> list[Records]:
    """One list of records for each way in which these first bytes of a file could be read."""
    text = head.decode(source.encoding, "replace").removeprefix("\ufeff")
    if kind == "wet":
        return [list(_from_wet(text.encode() if source.encoding != "utf-8" else head))]
    if kind == "text":
        return _from_text(text, source)
    return _from_delimited(text, source) if kind in ("csv", "tsv") else [_from_json(text, is_cut)]


def _from_text(text: str, source: Source) -> list[Records]:
    if not source.separator:
        return [[{"text": text}]]
    pattern = r"(?:\r\n?+|\n)".join(map(re.escape, re.split(r"\r\n?|\n", source.separator)))
    parts = [part for part in re.split(pattern, text) if part.strip("\r\n")]
    return [[{"text": part} for part in parts], [{"text": part.strip("\r\n")} for part in parts]]


def _from_json(text: str, is_cut: bool) -> Records:
    found, decoder, start, at = [], json.JSONDecoder(), re.compile(r'\{\s*"'), 0
    while match := start.search(text, at):
        try:
            record, at = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            is_at_end = is_cut and getattr(error, "pos", 0) >= len(text) - len("-Infinity")
            if is_at_end or str(error).startswith("Unterminated"):  # the head ends here
                break
            at = match.start() + 1
        else:
            found.append(record)
    return found


def _from_wet(head: bytes) -> Iterator[dict[str, Any]]:
    start, at = re.compile(rb"WARC/.*?\r?\n\r?\n", re.DOTALL), 0
    while found := start.search(head, at):
        lines = re.findall(
            r"(?m)^(?:WARC-)?([\w-]+): *(.*?)\s*$", found[0].decode(errors="replace")
        )
        header = {name.lower(): value for name, value in lines}
        at = found.end() + int(header.get("content-length", 0))
        if header.get("type") == "conversion":
            fields = {field: header.get(name.lower()) for name, field in _WET_FIELDS.items()}
            fields["url"] = fields["url"] and fields["url"].strip("<>").replace(" ", "%20")
            yield fields | {"text": head[found.end() : at].decode(errors="replace")}


def words_of_settings(source: Source) -> list[str]:
    """Every word in the source's settings that could be the name of a field."""
    written = f"{source.where or ''} {source.template or ''}"
    words = re.findall(r"\w+", written) + re.findall(r'"([^"]+)"', written)
    words += [name for _, name in re.findall(r"""field\s*\(\s*(['"])(.+?)\1""", written)]
    words += (
        [re.sub(r"[^.]*$", "", source.chat) + name for name in BESIDE_MESSAGES]
        if source.chat
        else []
    )
    return [source.chat or source.text_field, source.id_field, *words]


def _from_delimited(text: str, source: Source) -> list[Records]:
    """One list of records for each possible delimiter, spacing and header line."""
    csv.field_size_limit(2**31 - 1)
    readings, lines = list[Records](), io.StringIO(text, newline="").readlines()
    names = list(dict.fromkeys(words_of_settings(source)))
    quoting: Any = csv.QUOTE_NONE if source.quoting is False else csv.QUOTE_MINIMAL
    for number in [-1] if source.columns else range(min(len(lines), _HEADER_LINES)):
        for delimiter, is_spaced in product(",;\t|", (False, True)):
            dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": is_spaced}
            header = list(source.columns) or next(csv.reader([lines[number]], **dialect))
            places = {name: at for name in names if (at := _columns(header, name))}
            if places and (source.template or names[0] in places):
                reader = csv.reader(lines[number + 1 :], strict=True, quoting=quoting, **dialect)
                rows = [[*row, *[""] * len(header)] for row in _valid_rows(reader) if any(row)]
                for columns in product(*places.values()):
                    chosen = list(zip(places, columns, strict=True))
                    readings.append([{name: row[at] for name, at in chosen} for row in rows])
        if readings and (not source.template or number > 20):  # a title may hold a field's name
            break
    return readings


def _columns(header: list[str], name: str) -> list[int]:
    wanted = name.strip(' "').casefold()
    return [n for n, cell in enumerate(header) if cell.strip(' "').casefold() == wanted]


def _valid_rows(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    while True:
        with suppress(csv.Error):
            yield from reader
            return


def read_rows(stream: BinaryIO, kind: str, source: Source, rows: set[int]) -> tuple[Records, float]:
    """These rows, or as many as fit in `_HELD_BYTES`, and the number of the first left out."""
    words, wanted = words_of_settings(source), deque(sorted(rows))
    found, first, size = Records(), 0, 0
    # Any row may be huge, so they come one by one unless there are very many to pass.
    for batch in _batches(stream, kind, words, min(16, 1 + wanted[-1] // 20_000)):
        while wanted and wanted[0] < first + len(batch):
            if size > _HELD_BYTES:
                return found, wanted[0]
            row = wanted.popleft() - first
            columns = list(zip(batch.column_names, batch.columns, strict=True))[::-1]
            named = [(n, c) for n, c in columns if any(f"{w}.".startswith(f"{n}.") for w in words)]
            found.append({name: _in_python(column[row]) for name, column in named})
            size += _weight(found[-1])
        if not wanted:
            break
        first += len(batch)
        batch = columns = named = []  # free this batch before the next is unpacked
    return found, float("inf")


def _batches(stream: BinaryIO, kind: str, columns: list[str], rows: int) -> Any:
    if kind == "parquet":
        parquet = pq.ParquetFile(stream, buffer_size=2**18, pre_buffer=False)
        return parquet.iter_batches(rows, columns=columns, use_threads=False)
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    with suppress(io.UnsupportedOperation):  # map a local file, so that only what is read is loaded
        stream = pa.py_buffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
    return map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def _weight(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sys.getsizeof(value) + sum(map(_weight, inner))


def _in_python(value: pa.Scalar) -> Any:
    if not value.is_valid:
        return None
    if isinstance(value, pa.StructScalar):
        return {name: _in_python(inner) for name, inner in value.items()}
    if isinstance(value, pa.MapScalar):
        return {pair[0].as_py(): _in_python(pair[1]) for pair in value.values}
    if isinstance(value, pa.ListScalar):
        return list(map(_in_python, value.values))
    with suppress(OverflowError, ValueError):  # a date that Python cannot hold
        is_short = isinstance(value, pa.FloatScalar)
        return float(str(np.float32(value.as_py()))) if is_short else value.as_py()
    return ...
