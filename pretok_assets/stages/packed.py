"""Pack each bucket of shuffled documents into rows, and write them as a run in row order.

This is the reading half of the document shuffle and the writing half of the row shuffle. Each
bucket is packed on its own, so any worker can take any bucket.
Cost: `concat` loses less than one row per bucket, or per side if `mixed` has counted the tokens in
advance.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.checks.packed import checks
from pretok_assets.engine.stage import Inputs, Stage, Unit, in_shard_order
from pretok_assets.kernels.buckets import BucketGroup, assign_buckets
from pretok_assets.kernels.documents import count_by_source, count_spans, in_order
from pretok_assets.kernels.measures import IdCounts
from pretok_assets.kernels.packing import lay_out
from pretok_assets.kernels.parts import MAX_PARTS_PER_TASK, PartGroup, extents
from pretok_assets.kernels.rows import fill_rows
from pretok_assets.recipe.model import Pack, Recipe
from pretok_assets.recipe.sides import PLAIN_SIDES
from pretok_assets.store import tables
from pretok_assets.store.ledger import Item
from pretok_assets.store.manifests import UnitWriter, runs_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run, cut
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tables import documents_schema, rows_schema
from pretok_assets.store.tokens import RECORD_WEIGHT, Ids, Ints, TokenTable, flat_ids, row_hashes
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Settings:
    seed: int
    dedup: bool
    sources: tuple[str, ...]
    """In the recipe's order. If two documents have the same text, the earlier source's is kept."""
    pack: Pack
    pad_id: int | None
    width: int


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    names = tuple(source.name for source in recipe.sources)
    pad_id = vocabulary.pad_id if recipe.pack.pads else None
    return Settings(recipe.seed, recipe.sample.dedup, names, recipe.pack, pad_id, vocabulary.width)


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    if "mixed" in inputs.manifests:
        sides = runs_of(inputs.manifests["mixed"])
        return in_shard_order(*(_plan_parts(settings, inputs, parts) for parts in sides))
    runs = inputs.scratch.paged(runs_of(inputs.manifests["tokenized"]))
    return in_shard_order(*(_plan_documents(settings, inputs, runs, s) for s in PLAIN_SIDES))


def _plan_documents(
    settings: Settings, inputs: Inputs, runs: Paged[Run], side: str
) -> Iterator[Unit]:
    ledger = inputs.manifests["tokenized"].ledger
    # Include the duplicates, because how many `tokenized` dropped depends on where its runs end.
    tokens, documents = ledger.items("tokens", side=side), ledger.items("documents", side=side)
    for shard, group in assign_buckets(
        side,
        runs,
        inputs,
        tokens=tokens["tokenized"] + tokens["duplicate"],
        documents=documents["tokenized"] + documents["duplicate"],
        length=settings.pack.length,
        width=settings.width,
    ):
        yield Unit(shard, settings, group)


def _plan_parts(settings: Settings, inputs: Inputs, parts: Run) -> Iterator[Unit]:
    """Plan one side of `mixed` from only its own sources, so other sources never rebuild it."""
    ledger, pack, side = inputs.manifests["mixed"].ledger, settings.pack, parts.side
    sources = tuple(sorted({entry.source for entry in ledger.entries if entry.side == side}))
    tokenized = (m for m in inputs.manifests["tokenized"] if m.ledger.entries)
    runs = inputs.scratch.paged(runs_of(m for m in tokenized if m.source in sources))
    tokens, documents = (ledger.items(q, side=side)["mixed"] for q in ("tokens", "documents"))
    sizes = {"tokens": tokens, "documents": documents, "max_documents": MAX_PARTS_PER_TASK}
    own, cuts = replace(settings, dedup=False, sources=sources), not pack.pads
    for shard, group in assign_buckets(
        side, runs, inputs, length=pack.length, width=settings.width, **sizes
    ):
        yield Unit(shard, own, PartGroup(runs, group.buckets, parts, tokens, pack.length, cuts))


def _make(settings: Settings, group: BucketGroup, writer: UnitWriter) -> None:
    read = group.read(writer.store, documents_schema(f"u{settings.width}"), writer.sizes)
    for bucket in range(group.buckets.first, group.buckets.stop):
        table = next(read)
        if isinstance(group, PartGroup):  # no earlier stage counted the ids of just these parts
            fetched = IdCounts()
            _count_ids(table, np.arange(len(table)), table.length, fetched, writer.sizes)
            writer.table("ids_out", [fetched.as_batch("fetched")])
        _pack_bucket(table, group.buckets.side, bucket, settings, writer)
        del table  # free this bucket before the next one is read


def _pack_bucket(
    table: TokenTable, side: str, bucket: int, settings: Settings, writer: UnitWriter
) -> None:
    pack, sizes = settings.pack, writer.sizes
    order, duplicates = in_order(table.records, settings.sources, settings.dedup)
    layout = lay_out(table.length[order], pack, sizes.geometry.window_documents)
    layout = replace(layout, document=order[layout.document])

    placed, dropped, described = IdCounts(), IdCounts(), []
    _drop(table, duplicates, table.length[duplicates], "duplicate", side, dropped, writer)
    reason = "truncated" if pack.mode == "truncate" else "tail"
    _drop(table, order, layout.lost, reason, side, dropped, writer)
    how = {"seed": settings.seed, "row_length": pack.length, "batch_tokens": sizes.batch_tokens}
    with writer.run(rows_schema(f"u{settings.width}"), side) as run:
        for batch in fill_rows(table, layout, side, bucket, pad_id=settings.pad_id, **how):
            run.write(batch, sizes.segment_bytes)
            ids, lengths = flat_ids(batch["tokens"])
            placed.add(ids)
            count_spans(writer, "packed", side, batch["spans"])
            described.append(_describe(batch, ids, lengths))
    writer.count("buckets", "packed", 1, side=side)
    if pack.pads:
        writer.count(
            "tokens", "padding", layout.rows * pack.length - layout.length.sum(), side=side
        )
    writer.table("packed_rows", described, side)
    writer.table("ids_out", [placed.as_batch("rows"), dropped.as_batch("dropped")])


def _drop(
    table: TokenTable,
    documents: Ints,
    lost: Ints,
    item: str,
    side: str,
    id_counts: IdCounts,
    writer: UnitWriter,
) -> None:
    """Account for the last `lost` tokens of each of these documents."""
    documents, lost = documents[lost > 0], lost[lost > 0]
    kept = extents(table)[0][documents] + table.length[documents] - lost
    names = table.records["source"].take(documents)
    count_by_source(writer, item, side, names, tokens=lost, documents=kept == 0)
    _count_ids(table, documents, lost, id_counts, writer.sizes)


def _count_ids(
    table: TokenTable, documents: Ints, last: Ints, id_counts: IdCounts, sizes: Sizes
) -> None:
    """Add the ids of the last `last` tokens of each document to `id_counts`."""
    offsets = table.length[documents] - last
    for i, j in pairwise(cut(last + RECORD_WEIGHT, sizes.batch_tokens)):
        id_counts.add(table.gather(documents[i:j], offsets[i:j], last[i:j]))


def _describe(batch: pa.RecordBatch, ids: Ids, lengths: Ints) -> pa.RecordBatch:
    spans = batch["spans"]
    columns = {
        "packed_as": batch["packed_as"],
        "key": batch["key"],
        "hash": row_hashes(ids, lengths),
        "width": lengths,
        "filled": np.add.reduceat(spans.flatten().field("length"), spans.offsets[:-1]),
    }
    return pa.record_batch(columns)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return rows_schema(dtype)


STAGE = Stage(
    name="packed",
    description="Rows of equal length, packed from documents shuffled across the whole corpus.",
    version=1,
    inputs={"tokenized": "all shards", "mixed": "all shards"},
    settings=_settings,
    plan=_plan,
    make=_make,
    checks=checks,
    columns=_columns,
    meanings={
        "packed_as": "The row's bucket times 2^32, plus its number in that bucket.",
        "spans": "The documents in the row, and where each lies.",
    },
    tables={
        "packed_rows": pa.schema([*tables.ROW, *tables.integers("width", "filled")]),
        "ids_out": tables.ID_COUNTS,
    },
    views={"packed": "SELECT side, tokens AS input_ids FROM _packed"},
    ledger=(
        Item("tokenized", "receives"),
        Item("mixed", "receives"),
        Item("duplicate", "drops", "exact duplicates"),
        Item("truncated", "drops", "truncated"),
        Item("tail", "drops", "left over after the last full row"),
        Item("packed", "passes"),
        Item("packed", "aside", "rows packed in all", ("rows",)),
        Item("padding", "aside", "padding"),
    ),
    stores="rows",
)
