"""Compare stored documents with what plain readers find at the starts of their files."""

import gzip
import lzma
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, BinaryIO

from pretok_assets.checking.database import connect
from pretok_assets.checking.selection import select_all
from pretok_assets.engine.session import Session
from pretok_assets.io import storage
from pretok_assets.recipe import Source
from pretok_assets.recipe.source import as_sources
from pretok_assets.sources import SourceFile, require_unchanged
from pretok_assets.sources.formats import TABLES, file_type
from pretok_assets.sources.reading import naming
from pretok_assets.store.runs import read_segments
from pretok_assets.store.tables import TEXTS
from pretok_assets.tokenizer.chat import ChatTemplate
from pretok_assets_tests.plain.readers import UNPACK, Records, open_member, read_head, read_rows
from pretok_assets_tests.plain.texts import ANY_ID, candidate_maker, is_refused, present

_DOCUMENTS = 50
_FIRST_BYTES, _MOST_BYTES = 2**18, 2**24
_START_CHARACTERS = 2**15
"""If a text file is one document, only this many of its first characters are compared."""
_SPLIT_NAME = re.compile(r"(?:^|/)(train|val|test)(?:ing|id|idation)?(?=[-_0-9]*[./])")


def misread(session: Session) -> list[str]:
    """What the store holds that its recipe's sources and benchmarks do not give."""
    found = [*_sources_again(session), *_benchmarks_again(session)]
    return [each["fault"] for each in found if "fault" in each]


def _sources_again(session: Session) -> Iterator[dict[str, Any]]:
    context, files = session.context, defaultdict(list)
    sources = {source.name: source for source in context.recipe.sources}
    for unit, manifest in session.state["sampled_subset"].made():
        piece = session.with_urls(unit).inputs
        files[piece.source] += piece.files
        run = next((run for run in manifest.runs if run.records), None)
        if run and not (piece.part and piece.part.first_ordinal):
            segment = next(s for s in read_segments(context.store, run, TEXTS) if len(s))
            stored, source = segment[:_DOCUMENTS].to_pylist(), sources[piece.source]
            yield from compare_with_files(stored, piece.files, source, context.vocabulary.chat)
    for name, own in files.items():
        yield from ({"fault": f"{f} is not wanted"} for f in of_other_splits(sources[name], own))


def _benchmarks_again(session: Session) -> Iterator[dict[str, Any]]:
    for benchmark in (b for each in session.context.recipe.decontaminate for b in as_sources(each)):
        field = benchmark.template or benchmark.text_field
        with connect(session.context, select_all(session.state, ["benchmarks"])) as database:
            stored = database.rows(
                f"""FROM _benchmarks WHERE benchmark = $name AND field = $field
                    ORDER BY file, ordinal LIMIT {_DOCUMENTS}""",
                {"name": benchmark.name, "field": field},
            )
        if not stored:
            yield {"fault": f"{benchmark.name} has no item from {field}"}
            continue
        units = (session.with_urls(unit) for unit, _ in session.state["benchmarks"].made())
        files = [file for unit in units for file in unit.inputs if file.source == benchmark.name]
        yield from compare_with_files(stored, files, benchmark)
        excluded = [file.name for file in files if is_excluded(file.name, benchmark.exclude)]
        for name in of_other_splits(benchmark, files) + excluded:
            yield {"fault": f"{name} is not wanted"}


def _by_split(files: Iterable[SourceFile]) -> dict[str, SourceFile]:
    """Files by the split in their names. Hub files are left out: their card decides the split."""
    named = ((_SPLIT_NAME.findall(f.name), f) for f in files if not f.url.startswith("hf://"))
    return {names[0]: file for names, file in named if len(names) == 1}


def of_other_splits(source: Source, files: Iterable[SourceFile]) -> list[str]:
    named, wanted = _by_split(files), _SPLIT_NAME.findall(f"{source.split}/")
    is_split = wanted and wanted[0] in named
    return [file.name for split, file in named.items() if is_split and split != wanted[0]]


def compare_with_files(
    stored: list[dict[str, Any]],
    files: Iterable[SourceFile],
    source: Source,
    chat: ChatTemplate | None = None,
) -> Iterator[dict[str, Any]]:
    """Read the start of the first document's file again. Yields each stored document that lies in
    that part, with a `fault` if it differs."""
    name = stored[0]["file"]
    file = max((f for f in files if f"{name}/".startswith(f"{f.name}/")), key=lambda f: f.name)
    stored, member = [each for each in stored if each["file"] == name], name[len(file.name) + 1 :]
    lines = [each.get("line", 0) for each in stored]  # a tar may hold a name twice
    stored = stored[
        : next((n for n in range(1, len(lines)) if 0 < lines[n] <= lines[n - 1] and member), None)
    ]
    kind = source.format or (str(file_type(member).format) if member else file.format)
    with naming(file), storage.of(file.url).open(file.url, file.size, file.version) as stream:
        storage.expect(stream, file.size if member else 0)
        records, covered = _read_plainly(stream, file, member, kind, source, stored)
    candidates, candidates_of = defaultdict(list), candidate_maker(source, chat)
    for record in records:
        for text, id_ in candidates_of(
            present(record) if kind in TABLES and source.chat else record
        ):
            candidates[text and _as_compared(text, kind, source), id_].append(record)
    for document in (each for each in stored if each["ordinal"] < covered):
        text, has_types = _as_compared(document["text"], kind, source), kind not in ("csv", "tsv")
        same = candidates[text, document["id"]] + candidates[text, ANY_ID]
        is_whole = kind != "text" or len(document["text"]) < _START_CHARACTERS
        if text and not same:
            require_unchanged(file)
            yield document | {"fault": "has another text or id than its file gives"}
        elif (
            same
            and source.where
            and is_whole
            and all(is_refused(r, source, has_types) for r in same)
        ):
            yield document | {"fault": "does not meet `where`"}
        else:
            yield document


def _read_plainly(
    stream: BinaryIO,
    file: SourceFile,
    member: str,
    kind: str,
    source: Source,
    stored: list[dict[str, Any]],
) -> tuple[Records, float]:
    """Every record that the file's start might hold, and how many of the file's first records are
    sure to be among them."""
    if kind in TABLES:
        return read_rows(stream, kind, source, {d["ordinal"] for d in stored})
    unpacked, head, size = UNPACK[file.compression](stream), bytearray(), _FIRST_BYTES
    if member:
        is_zip = not file.compression and stream.peek(2).startswith(b"PK")  # type: ignore[attr-defined]
        if not (unpacked := open_member(unpacked, member, is_zip)):
            return [], float("inf")
    while True:
        with suppress(gzip.BadGzipFile, lzma.LZMAError):  # padding after the last frame
            while len(head) < size and (more := unpacked.read(min(size - len(head), 2**12))):
                head += more
        readings = read_head(bytes(head), kind, source, is_cut=len(head) == size)
        # The head may end inside a record, and a plain reader may count more than there are.
        covered = min(map(len, readings), default=0) // 2 if len(head) == size else float("inf")
        is_one_text = kind == "text" and not (source.separator or source.template)
        if is_one_text and len(readings[0][0]["text"].strip()) > _START_CHARACTERS * 2:
            covered = float("inf")
        if covered > stored[0]["ordinal"] or size >= _MOST_BYTES:
            return [record for reading in readings for record in reading], covered
        size *= 4


def _as_compared(text: str, kind: str, source: Source) -> str:
    if kind != "text":
        return text
    plain = text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
    return plain if source.separator else plain[:_START_CHARACTERS]


def is_excluded(file: str, patterns: Iterable[str]) -> bool:
    parted = (filter(None, pattern.removeprefix("./").split("/")) for pattern in patterns)
    return any(_starts_with(file.split("/"), ["**", *parts]) for parts in parted)


def _starts_with(names: list[str], parts: list[str]) -> bool:
    if not (names and parts):
        return not parts
    if parts[0] == "**":
        return _starts_with(names, parts[1:]) or _starts_with(names[1:], parts)
    return fnmatchcase(names[0], parts[0]) and _starts_with(names[1:], parts[1:])
