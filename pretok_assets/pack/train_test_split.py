"""Write the published Parquet files and their provenance, straight into the dataset folder.

They go under a folder named for the build, to which no card points until the dataset is sealed.
Each file is then read back, so that its checks examine the bytes that a trainer will get.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.engine.counting import count_by_source, count_spans
from pretok_assets.engine.stage import Inputs, Stage, Unit, in_shard_order
from pretok_assets.pack.checks.scan import FACTS, scan
from pretok_assets.pack.checks.train_test_split import checks
from pretok_assets.pack.columns import dataset_schema, derive, extra_columns, schema_with
from pretok_assets.pack.history import history_of, plan_history
from pretok_assets.pack.numbering import NumberedSplit, explain_refusal, number_rows
from pretok_assets.pack.shuffled_rows import (
    NumberedBucket,
    RowCursor,
    RowRange,
    RunsBySide,
    count_groups,
    number_buckets,
)
from pretok_assets.recipe.model import Output, Recipe, Split
from pretok_assets.recipe.sides import sides_of
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import FLOWING, Ledger, LedgerItem
from pretok_assets.store.manifests import (
    Manifest,
    UnitWriter,
    read_table,
    runs_of,
    write_table,
)
from pretok_assets.store.page_writer import PageWriter
from pretok_assets.store.paged import Paged
from pretok_assets.store.records import content_fingerprint, fingerprint
from pretok_assets.store.runs import cut
from pretok_assets.store.shards import Manifests
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tables import HISTORY, ORIGIN_SQL, PROVENANCE, SPAN, rows_schema
from pretok_assets.store.tokens import as_lists, flat_ids, is_masked
from pretok_assets.tokenizer.resolve import Vocabulary

_PROVENANCE_GROUP_SPANS = 2**14


@dataclass(frozen=True)
class _File:
    path: str
    split: str
    start: int
    stop: int
    buckets: Paged[NumberedBucket]
    packed: RunsBySide
    """The runs of `packed` that hold the file's tokens. A provenance file needs none."""


@dataclass(frozen=True)
class Settings:
    split: Split
    output: Output
    length: int
    extra_columns: list[str]
    width: int
    vocabulary_size: int
    tokenizer: str
    eos_id: int | None
    bos_id: int | None
    pad_id: int | None
    sides: tuple[str, ...]


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    rows = recipe.pack.length, extra_columns(recipe), vocabulary.width, vocabulary.size
    ids = vocabulary.eos_id, vocabulary.bos_id, vocabulary.pad_id
    tokenizer = vocabulary.sha256 + (fingerprint(vocabulary.chat) if vocabulary.chat else "")
    return Settings(recipe.split, recipe.output, *rows, tokenizer, *ids, sides_of(recipe))


def _build_name(settings: Settings, inputs: Inputs) -> str:
    """Hash everything that decides the bytes under `data/<build>`, including the rows' order."""
    shuffled = inputs.manifests["shuffled_shards"]
    return fingerprint(
        [table.file.checksum for each in _of(settings.sides, shuffled) for table in each.tables],
        (settings.split, settings.output, inputs.shards, settings.extra_columns),
        (settings.tokenizer, settings.eos_id, settings.bos_id, settings.pad_id),
        (STAGE.version, inputs.scratch.sizes.geometry, pa.__version__),
        *map(content_fingerprint, history_of(inputs)),
    )[:16]


def _of(sides: Sequence[str], shuffled: Manifests) -> Iterator[Manifest]:
    """Yield the manifests of these sides, one side after the other."""
    return (each for side in sides for each in shuffled if each.tables[0].side == side)


def _rows_by_side(sides: Sequence[str], ledger: Ledger) -> dict[str, int]:
    return {side: ledger.items("rows", side=side)["shuffled"] for side in sides}


def _refusal(recipe: Recipe, inputs: Inputs) -> str | None:
    ledger = inputs.manifests["shuffled_shards"].ledger
    rows = _rows_by_side(sides_of(recipe), ledger)
    return explain_refusal(recipe, rows, ledger.items("documents")["shuffled"])


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    counts = _rows_by_side(settings.sides, inputs.manifests["shuffled_shards"].ledger)
    plan = partial(_plan_split, settings, inputs, build := _build_name(settings, inputs))
    splits = map(plan, number_rows(settings.split, settings.output, counts))
    return in_shard_order(plan_history(inputs, build), *splits)


def _plan_split(
    settings: Settings, inputs: Inputs, build: str, split: NumberedSplit
) -> Iterator[Unit]:
    """Plan a split's data and provenance files, holding only one shard's buckets at a time."""
    paged = inputs.scratch.paged
    packed = {
        side: paged(run for run in runs_of(inputs.manifests["packed"]) if run.side == side)
        for side in split.sides
    }

    def file_of(path: str, rows: RowRange, sides: Iterable[str] = ()) -> _File:
        runs = {side: packed[side] for side in sides}
        return _File(path, split.name, rows.start, rows.stop, paged(rows.buckets), runs)

    buckets = number_buckets(_of(split.sides, inputs.manifests["shuffled_shards"]), -split.skip)
    held = [next(buckets)]
    for shard, group in groupby(split.files(inputs.shards), lambda file: file[0]):
        files = list(group)
        start, stop = files[0][2], files[-1][3]
        while held[-1].stop_idx < stop:
            held.append(next(buckets))
        rows = RowRange(start, stop, held).part(start, stop)
        tasks = count_groups(rows.buckets)
        for rank, (_, number, start, stop) in enumerate(files):
            path, own = dataset.data_path(build, split.name, number), rows.part(start, stop)
            file = file_of(path, own, (bucket.table.side for bucket in own.buckets))
            yield Unit(shard, settings, file, stop - start, task=rank * tasks // len(files))
        path = dataset.provenance_path(build, split.name, shard)
        # Provenance gets a task of its own, which also ends the last task of data files.
        yield Unit(shard, settings, file_of(path, rows), make=_write_provenance)
        held = held[-1:]


def _share(
    settings: Settings, files: Sequence[_File], store: Store, sizes: Sizes
) -> Iterator[tuple[_File, RowCursor]]:
    """Neighbouring files take their rows from one pass over the runs."""
    buckets = {bucket.first_idx: bucket for file in files for bucket in file.buckets}
    packed = {side: runs for file in files for side, runs in file.packed.items()}
    rows = RowRange(files[0].start, files[-1].stop, list(buckets.values()))
    cursor = RowCursor(rows.read(store, packed, rows_schema(f"u{settings.width}"), sizes))
    return ((file, cursor) for file in files)


def _write_provenance(settings: Settings, file: _File, writer: UnitWriter) -> None:
    name, batches = f"{dataset.FOLDER}/{file.path}", _provenance(file, settings, writer)
    if written := write_table(
        writer.store, name, batches, "provenance", file.split, is_published=True
    ):
        writer.add(written)


def _write_file(settings: Settings, inputs: tuple[_File, RowCursor], writer: UnitWriter) -> None:
    file, rows = inputs
    name, extras = f"{dataset.FOLDER}/{file.path}", settings.extra_columns
    geometry, length = writer.sizes.geometry, settings.length
    # Pages begin at multiples of a power of two, so a rank's rows are usually whole pages.
    per_page = 2 ** max(0, round(math.log2(geometry.page_tokens / length)))
    per_group = max(1, geometry.row_group_tokens // length)
    per_batch = min(per_page * geometry.pages_per_read, per_group)
    aligned = range(file.start + -file.start % min(per_page, per_batch), file.stop, per_batch)
    batches = (
        _as_published(list(rows.take(stop - start)), file.split, start, settings, writer)
        for start, stop in pairwise(sorted({file.start, *aligned, file.stop}))
    )
    is_large = (file.stop - file.start) * length >= geometry.dictionary_tokens
    dictionary_size = settings.vocabulary_size if is_large and settings.width == 2 else 0
    pages = PageWriter(per_page, round(per_group / per_batch), dictionary_size)
    if written := write_table(
        writer.store, name, batches, "data", file.split, is_published=True, write=pages
    ):
        writer.add(replace(written, first_idx=file.start))
    with writer.store.open(name) as stored:
        marks = settings.eos_id, settings.bos_id
        facts = scan(stored, file.split, file.path, extras, settings.length, *marks)
        writer.table("facts", facts, file.split)


def _as_published(
    batches: list[pa.RecordBatch], split: str, start: int, settings: Settings, writer: UnitWriter
) -> pa.RecordBatch:
    rows = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    ids, spans = flat_ids(rows["tokens"])[0], rows["spans"]
    matrix = ids.reshape(-1, settings.length)
    count_spans(writer, "written", split, spans)

    row, flat = pc.list_parent_indices(spans).to_numpy(), spans.flatten()
    filled = np.bincount(row, flat.field("length")).astype(np.int64)
    starts, widths = (row, flat.field("start").to_numpy()), np.full(len(matrix), matrix.shape[1])
    masked = None
    if len(rows["masked"].flatten()):
        masked = is_masked(rows["masked"], widths).reshape(matrix.shape)
        if split == "train":
            firsts = row * settings.length + starts[1]
            tokens = np.add.reduceat(masked.ravel(), firsts, dtype=np.int64)
            no_documents = np.zeros(len(tokens), bool)
            count_by_source(
                writer, "masked", split, flat.field("source"), tokens=tokens, documents=no_documents
            )
    extras = [derive(name, matrix, filled, starts, masked) for name in settings.extra_columns]
    columns = [as_lists(ids, widths), np.arange(start, start + len(matrix))]
    columns += [as_lists(extra.ravel(), widths) for extra in extras]
    return pa.record_batch(columns, schema=schema_with(settings.extra_columns))


def _provenance(file: _File, settings: Settings, writer: UnitWriter) -> Iterator[pa.RecordBatch]:
    """Yield a shard's provenance in small row groups, so that tracing one row reads little else."""
    rows = RowRange(file.start, file.stop, list(file.buckets))
    for bucket in rows.buckets:
        within = rows.within(bucket)
        described = read_table(writer.store, bucket.table, ["hash", "spans"])[within]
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
            idx = bucket.first_idx + within.start + np.arange(i, j)
            columns = [pa.repeat(file.split, j - i), idx, hashes[i:j], shown]
            yield pa.record_batch(columns, schema=PROVENANCE)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return dataset_schema(recipe)


STAGE = Stage(
    name="train_test_split",
    description="The published Parquet files of each split, and their provenance.",
    version=3,
    inputs={"shuffled_shards": "all shards"},
    settings=_settings,
    plan=_plan,
    refusal=_refusal,
    make=_write_file,
    share=_share,
    checks=checks,
    columns=_columns,
    meanings={
        "input_ids": "the row's token ids",
        "idx": "the row's place in its split, from 0",
        "attention_mask": "1 on tokens and 0 on padding",
        "labels": "the same ids, with -100 on padding and on what `loss: assistant` masks",
        "position_ids": "restart at 0 at each document in the row; 0 on padding",
        "segment_ids": "count the row's documents from 1; 0 on padding",
    },
    published="data",
    tables={"facts": FACTS, "provenance": PROVENANCE, "history": HISTORY},
    views={
        "train_test_split": "FROM _train_test_split",
        "spans": "FROM _spans",
        "history": "SELECT * EXCLUDE shard FROM _history WHERE length > 0",
        "_spans": f"""
            SELECT shard, split, idx, {ORIGIN_SQL}, copy, start, length,
                   "offset" AS document_offset, document_tokens
            FROM (SELECT shard, split, idx, unnest(spans, recursive := true) FROM _provenance)""",
    },
    ledger=(
        LedgerItem("shuffled", "receives", quantities=(*FLOWING, "rows")),
        LedgerItem("beyond_train_rows", "leaves", "beyond train_rows", (*FLOWING, "rows")),
        LedgerItem("written", "passes", quantities=(*FLOWING, "rows")),
        LedgerItem("masked", "aside", "in train, but masked"),
    ),
)
