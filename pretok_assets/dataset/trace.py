"""Lead rows back to their documents. Each row costs two row groups, whatever the dataset's size."""

import os
from dataclasses import dataclass

from pretok_assets.dataset.published import shipped_tokenizer
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.sealed import SplitFiles, read_manifest
from pretok_assets.store.split import count_steps, require_split
from pretok_assets.tokenizer.reference import Reference


@dataclass(frozen=True)
class TracedSpan:
    source: str
    file: str
    line: int
    id: str
    copy: int
    start: int
    length: int
    document_offset: int
    document_tokens: int
    text: str


@dataclass(frozen=True)
class TracedRow:
    split: str
    idx: int
    file: str
    padding: int
    spans: list[TracedSpan]


def trace(location: str | os.PathLike[str], split: str, rows: range) -> list[TracedRow]:
    """Trace one row, or the rows of one step."""
    folder, build = dataset.locate(location)
    manifest = read_manifest(folder, build)
    require_split(split, list(manifest.splits))
    files = manifest.splits[split]
    if not 0 <= rows.start // len(rows) < count_steps(split, files.rows, len(rows)):
        raise RecipeError(f"{split} has rows 0 to {files.rows - 1:,}, and no row {rows[-1]:,}.")
    rows = range(rows.start, min(rows.stop, files.rows))
    return trace_rows(folder, files, split, rows, shipped_tokenizer(folder, manifest))


def trace_rows(
    folder: Store, files: SplitFiles, split: str, rows: range, tokenizer: Reference
) -> list[TracedRow]:
    traced = []
    data = RowReader(folder, files.files, ("input_ids",))
    provenance = RowReader(folder, files.provenance, ("spans",))
    tokens, described = data.values(rows, "input_ids"), provenance.values(rows, "spans")
    if not len(tokens) == len(described) == len(rows):
        raise PretokError(f"The files of {split} lack some of its rows. Run `pretok verify`.")
    for idx, ids, spans in zip(rows, tokens, described, strict=True):
        parts = [
            TracedSpan(
                **{key: span[key] for key in ("source", "file", "line", "id", "copy", "start")},
                length=span["length"],
                document_offset=span["offset"],
                document_tokens=span["document_tokens"],
                text=tokenizer.decode(ids[span["start"] : span["start"] + span["length"]]),
            )
            for span in spans
        ]
        padding = len(ids) - sum(part.length for part in parts)
        traced.append(TracedRow(split, idx, data.path_of(idx), padding, parts))
    return traced
