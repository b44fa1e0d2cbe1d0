"""Lead rows back to their documents. Each row costs a few reads, whatever the dataset's size."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from pretok_assets.curate.words import Hashes, scramble
from pretok_assets.dataset.published import shipped_tokenizer
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.sealed import DatasetManifest, read_manifest
from pretok_assets.store.split import count_steps, require_split
from pretok_assets.store.tokens import Ids
from pretok_assets.tokenizer.reference import Reference

RUN_TOKENS = 8
_MOST_REPETITIVE, _EXCERPT_TOKENS = 5, 24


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


class RepetitiveRow(NamedTuple):
    share: float
    """The share of its runs of `RUN_TOKENS` tokens that came earlier in the row too."""
    idx: int
    source: str
    """The source of most of its tokens."""
    excerpt: str
    """The text from its commonest run on."""


class StepSummary(NamedTuple):
    rows: range
    tokens: list[tuple[str, int]]
    """By source, the largest first."""
    repetitive: list[RepetitiveRow]


class Tracer:
    """Reads one build. It keeps each split's readers, whose set-up grows with the files."""

    def __init__(self, folder: Store, manifest: DatasetManifest, tokenizer: Reference) -> None:
        self.folder, self.manifest, self.tokenizer = folder, manifest, tokenizer
        self.readers = cache(self._open)

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        folder, build = dataset.locate(location)
        manifest = read_manifest(folder, build)
        return cls(folder, manifest, shipped_tokenizer(folder, manifest))

    def _open(self, split: str) -> tuple[RowReader, RowReader]:
        """The readers of the rows and of their provenance."""
        files = self.manifest.splits[split]
        columns = tuple(name for name in ("input_ids", "labels") if name in self.manifest.columns)
        data = RowReader(self.folder, files.files, columns)
        return data, RowReader(self.folder, files.provenance, ("spans",))

    def rows_of(self, split: str, step: int, batch_size: int = 1) -> range:
        """The rows of a step, as the loader gives them."""
        require_split(split, list(self.manifest.splits))
        rows, wanted = self.manifest.splits[split].rows, (step + 1) * batch_size
        if not 0 <= step < count_steps(split, rows, batch_size):
            raise RecipeError(f"{split} has rows 0 to {rows - 1:,}, and no row {wanted - 1:,}.")
        return range(step * batch_size, min(wanted, rows))

    def column(self, split: str, rows: range, name: str) -> list[Any]:
        values = self.readers(split)[name == "spans"].values(rows, name)
        if len(values) != len(rows):
            raise PretokError(f"The files of {split} lack some of its rows. Run `pretok verify`.")
        return values

    def tokens(self, split: str, rows: range) -> Iterator[tuple[list[int], list[int]]]:
        """Each row's ids and labels."""
        ids, has_labels = self.column(split, rows, "input_ids"), "labels" in self.manifest.columns
        return zip(ids, self.column(split, rows, "labels") if has_labels else ids, strict=True)

    def trace(self, split: str, rows: range) -> list[TracedRow]:
        traced, read = [], (self.tokens(split, rows), self.column(split, rows, "spans"))
        for idx, (ids, labels), spans in zip(rows, *read, strict=True):
            parts = [
                TracedSpan(
                    **{key: span[key] for key in ("source", "file", "line", "id", "copy", "start")},
                    length=span["length"],
                    document_offset=span["offset"],
                    document_tokens=span["document_tokens"],
                    text=self.tokenizer.decode(ids[own]),
                    pieces=list(_pieces(ids[own], labels[own], self.tokenizer)),
                )
                for span in spans
                for own in [slice(span["start"], span["start"] + span["length"])]
            ]
            padding = len(ids) - sum(part.length for part in parts)
            traced.append(
                TracedRow(split, idx, self.readers(split)[0].path_of(idx), padding, parts)
            )
        return traced

    def summarise(self, split: str, rows: range) -> StepSummary:
        totals, repetitive = Counter[str](), []
        lists = (row for batch in self.readers(split)[0].read(rows) for row in batch["input_ids"])
        for idx, row, spans in zip(rows, lists, self.column(split, rows, "spans"), strict=True):
            own = Counter[str]()
            for span in spans:
                own[span["source"]] += span["length"]
            totals += own
            ids = row.values.to_numpy()[: own.total()]
            _, firsts, counts = np.unique(_runs(ids), return_index=True, return_counts=True)
            if counts.sum() > len(counts):
                start = firsts[counts == counts.max()].min()
                excerpt = self.tokenizer.decode(ids[start:][:_EXCERPT_TOKENS].tolist())
                share = float(1 - len(counts) / counts.sum())
                repetitive.append(RepetitiveRow(share, idx, own.most_common(1)[0][0], excerpt))
        repetitive.sort(key=lambda row: -row.share)
        return StepSummary(rows, totals.most_common(), repetitive[:_MOST_REPETITIVE])


def _runs(ids: Ids) -> Hashes:
    """A hash of each run of `RUN_TOKENS` consecutive ids."""
    runs = np.zeros(max(len(ids) - RUN_TOKENS + 1, 0), np.uint64)
    for place in range(RUN_TOKENS):
        runs = scramble(runs + ids[place:][: len(runs)].astype(np.uint64))
    return runs


def _pieces(ids: list[int], labels: list[int], tokenizer: Reference) -> Iterator[TracedPiece]:
    pairs = zip(ids, labels, strict=True) if ids != labels else ()
    for has_loss, run in groupby(pairs, lambda pair: pair[1] >= 0):
        own = [id_ for id_, _ in run]
        yield TracedPiece(has_loss, len(own), tokenizer.decode(own))
