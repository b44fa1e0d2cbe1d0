"""Lead rows back to their documents. Each row costs two row groups, whatever the dataset's size."""

import hashlib
import os
from dataclasses import dataclass

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.store import dataset
from pretok_assets.store.dataset import DatasetManifest
from pretok_assets.store.files import Store
from pretok_assets.store.ranges import RowRange
from pretok_assets.tokenizer.reference import Reference, load_reference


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
    folder = Store.at(location)
    manifest = dataset.read_manifest(folder)
    if split not in manifest.splits:
        raise RecipeError(
            f"This dataset has no {split} split. It has: {', '.join(manifest.splits)}."
        )
    files = manifest.splits[split]
    if rows[0] < 0 or rows[-1] >= files.rows:
        raise RecipeError(f"{split} has rows 0 to {files.rows - 1:,}, and no row {rows[-1]:,}.")
    return trace_rows(folder, files, split, rows, _tokenizer(folder, manifest))


def trace_rows(
    folder: Store, files: dataset.SplitFiles, split: str, rows: range, tokenizer: Reference
) -> list[TracedRow]:
    traced = []
    data = RowRange.of(files.files, rows)
    paths = [path for path, wanted in data.parts for _ in wanted]
    tokens = data.values(folder, "input_ids")
    provenance = RowRange.of(files.provenance, rows).values(folder, "spans")
    for idx, path, ids, spans in zip(rows, paths, tokens, provenance, strict=True):
        parts = [
            TracedSpan(
                **{key: span[key] for key in ("source", "file", "line", "id", "copy", "start")},
                length=span["length"],
                document_offset=span["offset"],
                document_tokens=span["document_tokens"],
                text=tokenizer.decode(ids[span["start"] :][: span["length"]]),
            )
            for span in spans
        ]
        traced.append(TracedRow(split, idx, path, len(ids) - sum(p.length for p in parts), parts))
    return traced


def _tokenizer(folder: Store, manifest: DatasetManifest) -> Reference:
    path = manifest.tokenizer_path
    definition = folder.read_if_present(path) or b""
    if hashlib.sha256(definition).hexdigest() != manifest.tokenizer.sha256:
        raise PretokError(f"{path} is missing or altered.")
    return load_reference(definition)
