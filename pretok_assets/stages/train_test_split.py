"""Write the published Parquet files and their provenance, straight into the dataset folder.

They go under a folder named for the build, to which no card points until the dataset is sealed.
Each file is then read back, so that its checks examine the bytes that a trainer will get.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.checks.scan import scan
from pretok_assets.checks.train_test_split import checks
from pretok_assets.engine.stage import Inputs, Stage, Unit, in_shard_order
from pretok_assets.kernels.columns import dataset_schema, derive, extra_columns, schema_with
from pretok_assets.kernels.documents import count_spans
from pretok_assets.kernels.numbering import NumberedSplit, explain_refusal, number_rows
from pretok_assets.recipe.model import Output, Recipe, Split
from pretok_assets.recipe.sides import PLAIN_SIDES, sides_of, split_of
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import FLOWING, Item, Ledger
from pretok_assets.store.manifests import (
    Manifest,
    Table,
    UnitWriter,
    read_table,
    runs_of,
    write_table,
)
from pretok_assets.store.paged import Paged
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import Run, cut, read_range
from pretok_assets.store.shards import Manifests
from pretok_assets.store.tables import FACTS, ORIGIN_SQL, PROVENANCE, SPAN, rows_schema
from pretok_assets.store.tokens import as_lists, flat_ids
from pretok_assets.tokenizer.resolve import Vocabulary

_PROVENANCE_GROUP_SPANS = 2**14
_GROUPS_AHEAD = 2


@dataclass(frozen=True)
class _Bucket:
    run: Run
    described: Table
    first_idx: int

    def overlap(self, start: int, stop: int) -> tuple[int, int]:
        """The positions in this bucket of the rows with `start <= idx < stop`."""
        return max(start - self.first_idx, 0), min(stop - self.first_idx, self.run.records)


@dataclass(frozen=True)
class _RowRange:
    """A range of one split's `idx`, and the shuffled buckets that hold it."""

    split: str
    start: int
    stop: int
    buckets: list[_Bucket]

    def part(self, start: int, stop: int) -> "_RowRange":
        first, last = (
            bisect_right(self.buckets, idx, key=lambda bucket: bucket.first_idx) - 1
            for idx in (start, stop - 1)
        )
        return _RowRange(self.split, start, stop, self.buckets[first : last + 1])


@dataclass(frozen=True)
class _File:
    path: str
    split: str
    start: int
    stop: int
    buckets: Paged[_Bucket]
    is_provenance: bool

    def rows(self) -> _RowRange:
        return _RowRange(self.split, self.start, self.stop, list(self.buckets))


@dataclass(frozen=True)
class Settings:
    split: Split
    output: Output
    length: int
    extra_columns: list[str]
    width: int
    tokenizer: str
    eos_id: int | None
    bos_id: int | None
    pad_id: int | None
    sides: tuple[str, ...]


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    rows = recipe.pack.length, extra_columns(recipe), vocabulary.width
    ids = vocabulary.eos_id, vocabulary.bos_id, vocabulary.pad_id
    return Settings(recipe.split, recipe.output, *rows, vocabulary.sha256, *ids, sides_of(recipe))


def _build_name(settings: Settings, inputs: Inputs) -> str:
    """A hash of all that decides the bytes under `data/<build>`, and of nothing else."""
    shuffled, is_plain = inputs.manifests["shuffled_shards"], settings.sides == PLAIN_SIDES
    contents: list[object] = [
        run.data.checksum if is_plain else (split_of(run.side), run.data.checksum)
        for run in runs_of(shuffled if is_plain else _of(settings.sides, shuffled))
    ]
    return fingerprint(
        contents,
        (settings.split, settings.output, inputs.shards, settings.extra_columns),
        (settings.tokenizer, settings.eos_id, settings.bos_id, settings.pad_id),
        (inputs.scratch.sizes.geometry, pa.__version__),
    )[:16]


def _of(sides: Sequence[str], shuffled: Manifests) -> Iterator[Manifest]:
    """Those of these sides, one side after the other."""
    return (each for side in sides for each in shuffled if each.runs[0].side == side)


def _rows_by_side(sides: Sequence[str], ledger: Ledger) -> dict[str, int]:
    return {side: ledger.items("rows", side=side)["shuffled"] for side in sides}


def _refusal(recipe: Recipe, inputs: Inputs) -> str | None:
    ledger = inputs.manifests["shuffled_shards"].ledger
    rows = _rows_by_side(sides_of(recipe), ledger)
    return explain_refusal(recipe, rows, ledger.items("documents")["shuffled"])


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    counts = _rows_by_side(settings.sides, inputs.manifests["shuffled_shards"].ledger)
    plan = partial(_plan_split, settings, inputs, _build_name(settings, inputs))
    return in_shard_order(*map(plan, number_rows(settings.split, settings.output, counts)))


def _plan_split(
    settings: Settings, inputs: Inputs, build: str, split: NumberedSplit
) -> Iterator[Unit]:
    """Only one shard's buckets are held at a time."""

    def file_of(path: str, rows: _RowRange, is_provenance: bool = False) -> _File:
        buckets = inputs.scratch.paged(rows.buckets)
        return _File(path, split.name, rows.start, rows.stop, buckets, is_provenance)

    buckets = _buckets(split, inputs.manifests["shuffled_shards"])
    held = [next(buckets)]
    for shard, group in groupby(split.files(inputs.shards), lambda file: file[0]):
        files = list(group)
        start, stop = files[0][2], files[-1][3]
        while held[-1].first_idx + held[-1].run.records < stop:
            held.append(next(buckets))
        rows = _RowRange(split.name, start, stop, held).part(start, stop)
        for _, number, start, stop in files:
            path = dataset.data_path(build, split.name, number)
            yield Unit(shard, settings, file_of(path, rows.part(start, stop)), stop - start)
        yield Unit(
            shard, settings, file_of(dataset.provenance_path(build, split.name, shard), rows, True)
        )
        held = held[-1:]


def _buckets(split: NumberedSplit, shuffled: Manifests) -> Iterator[_Bucket]:
    first_idx = -split.skip
    for manifest in _of(split.sides, shuffled):
        for run, table in zip(manifest.runs, manifest.tables, strict=True):
            yield _Bucket(run, table, first_idx)
            first_idx += run.records


def _make(settings: Settings, file: _File, writer: UnitWriter) -> None:
    if not file.is_provenance:
        _write_file(file.path, file.rows(), settings, writer)
        return
    name, batches = f"{dataset.FOLDER}/{file.path}", _provenance(file.rows(), settings, writer)
    if written := write_table(
        writer.store, name, batches, "provenance", file.split, is_published=True
    ):
        writer.add(written)


def _write_file(path: str, rows: _RowRange, settings: Settings, writer: UnitWriter) -> None:
    name, extras = f"{dataset.FOLDER}/{path}", settings.extra_columns
    per_group = max(1, writer.sizes.geometry.row_group_tokens // settings.length)
    parts = (
        rows.part(start, min(start + per_group, rows.stop))
        for start in range(rows.start, rows.stop, per_group)
    )
    fetched = writer.store.each(partial(_fetch, writer.store, settings), parts, _GROUPS_AHEAD)
    groups = (_row_group(*each, settings, writer) for each in fetched)
    indexes = {"write_statistics": ["idx"], "write_page_index": True}
    if written := write_table(
        writer.store, name, groups, "data", rows.split, is_published=True, **indexes
    ):
        writer.add(replace(written, first_idx=rows.start))
    with writer.store.open(name) as file:
        facts = scan(
            file, rows.split, path, extras, settings.length, settings.eos_id, settings.bos_id
        )
        writer.table("facts", facts, rows.split)


def _fetch(
    store: Store, settings: Settings, rows: _RowRange
) -> tuple[_RowRange, list[pa.RecordBatch]]:
    schema = rows_schema(f"u{settings.width}")
    return rows, [
        batch
        for bucket in rows.buckets
        for batch in read_range(store, bucket.run, schema, *bucket.overlap(rows.start, rows.stop))
    ]


def _row_group(
    rows: _RowRange, batches: list[pa.RecordBatch], settings: Settings, writer: UnitWriter
) -> pa.RecordBatch:
    ids = np.concatenate([flat_ids(batch["tokens"])[0] for batch in batches], dtype=np.int32)
    matrix = ids.reshape(-1, settings.length)
    spans = pa.concat_arrays([batch["spans"] for batch in batches])
    count_spans(writer, "written", rows.split, spans)

    row, flat = pc.list_parent_indices(spans).to_numpy(), spans.flatten()
    filled = np.bincount(row, flat.field("length")).astype(np.int64)
    starts, widths = (row, flat.field("start").to_numpy()), np.full(len(matrix), matrix.shape[1])
    extras = [derive(name, matrix, filled, starts) for name in settings.extra_columns]
    columns = [as_lists(ids, widths), np.arange(rows.start, rows.start + len(matrix))]
    columns += [as_lists(extra.ravel(), widths) for extra in extras]
    return pa.record_batch(columns, schema=schema_with(settings.extra_columns))


def _provenance(
    rows: _RowRange, settings: Settings, writer: UnitWriter
) -> Iterator[pa.RecordBatch]:
    """Small row groups, so that tracing one row reads little else."""
    for bucket in rows.buckets:
        start, stop = bucket.overlap(rows.start, rows.stop)
        described = read_table(writer.store, bucket.described)[start:stop]
        hashes, spans = (described[name].combine_chunks() for name in ("hash", "spans"))
        counts = pc.list_value_length(spans).to_numpy().astype(np.int64)
        for i, j in pairwise(cut(counts, _PROVENANCE_GROUP_SPANS)):
            flat = spans[i:j].flatten()
            fields = [
                flat.field(field.name)
                if settings.output.source_names or field.name not in ("file", "id")
                else pa.repeat("", len(flat))
                for field in SPAN
            ]
            shown = as_lists(pa.StructArray.from_arrays(fields, fields=list(SPAN)), counts[i:j])
            idx = bucket.first_idx + start + np.arange(i, j)
            columns = [pa.repeat(rows.split, j - i), idx, hashes[i:j], shown]
            yield pa.record_batch(columns, schema=PROVENANCE)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return dataset_schema(recipe)


STAGE = Stage(
    name="train_test_split",
    description="The published Parquet files of each split, and their provenance.",
    version=1,
    inputs={"shuffled_shards": "all shards"},
    settings=_settings,
    plan=_plan,
    refusal=_refusal,
    make=_make,
    checks=checks,
    columns=_columns,
    meanings={
        "input_ids": "the row's token ids",
        "idx": "the row's place in its split, from 0",
        "attention_mask": "1 on tokens and 0 on padding",
        "labels": "the same ids, with -100 on padding",
        "position_ids": "restart at 0 at each document in the row; 0 on padding",
        "segment_ids": "count the row's documents from 1; 0 on padding",
    },
    published="data",
    tables={"facts": FACTS, "provenance": PROVENANCE},
    views={
        "train_test_split": "FROM _train_test_split",
        "spans": "FROM _spans",
        "_spans": f"""
            SELECT shard, split, idx, {ORIGIN_SQL}, copy, start, length,
                   "offset" AS document_offset, document_tokens
            FROM (SELECT shard, split, idx, unnest(spans, recursive := true) FROM _provenance)""",
    },
    ledger=(
        Item("shuffled", "receives", quantities=(*FLOWING, "rows")),
        Item("beyond_train_rows", "leaves", "beyond train_rows", (*FLOWING, "rows")),
        Item("written", "passes", quantities=(*FLOWING, "rows")),
    ),
)
