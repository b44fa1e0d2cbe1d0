"""Lead rows back to their documents. Each row costs a few reads, whatever the dataset's size."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from pretok_assets.dataset.published import shipped_tokenizer
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.sealed import DatasetManifest, read_manifest
from pretok_assets.store.split import count_steps, require_split
from pretok_assets.tokenizer.reference import Reference


@dataclass(frozen=True)
class TracedPiece:
    has_loss: bool
    length: int
    text: str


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
    pieces: list[TracedPiece]
    """The stretches with and without loss, in order. There are none if nothing is masked."""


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
    return trace_rows(folder, manifest, split, rows, shipped_tokenizer(folder, manifest))


def trace_rows(
    folder: Store, manifest: DatasetManifest, split: str, rows: range, tokenizer: Reference
) -> list[TracedRow]:
    traced, files = [], manifest.splits[split]
    columns = tuple(name for name in ("input_ids", "labels") if name in manifest.columns)
    data = RowReader(folder, files.files, columns)
    provenance = RowReader(folder, files.provenance, ("spans",))
    tokens, described = data.values(rows, "input_ids"), provenance.values(rows, "spans")
    if not len(tokens) == len(described) == len(rows):
        raise PretokError(f"The files of {split} lack some of its rows. Run `pretok verify`.")
    labelled = data.values(rows, "labels") if "labels" in columns else tokens
    for idx, ids, labels, spans in zip(rows, tokens, labelled, described, strict=True):
        parts = [
            TracedSpan(
                **{key: span[key] for key in ("source", "file", "line", "id", "copy", "start")},
                length=span["length"],
                document_offset=span["offset"],
                document_tokens=span["document_tokens"],
                text=tokenizer.decode(ids[own]),
                pieces=list(_pieces(ids[own], labels[own], tokenizer)),
            )
            for span in spans
            for own in [slice(span["start"], span["start"] + span["length"])]
        ]
        padding = len(ids) - sum(part.length for part in parts)
        traced.append(TracedRow(split, idx, data.path_of(idx), padding, parts))
    return traced


def _pieces(ids: list[int], labels: list[int], tokenizer: Reference) -> Iterator[TracedPiece]:
    pairs = zip(ids, labels, strict=True) if ids != labels else ()
    for has_loss, run in groupby(pairs, lambda pair: pair[1] >= 0):
        own = [id_ for id_, _ in run]
        yield TracedPiece(has_loss, len(own), tokenizer.decode(own))
