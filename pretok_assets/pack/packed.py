"""Pack each bucket of shuffled documents into rows, and write them as a run in row order.

This is the reading half of the document shuffle and the writing half of the row shuffle. Each
bucket is packed on its own, so any worker can take any bucket.
Cost: `concat` loses less than one row of each side.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.engine.counting import count_by_source, count_spans
from pretok_assets.engine.stage import Inputs, Stage, Unit, in_shard_order
from pretok_assets.mix.lineups import Stretch, stretches_of
from pretok_assets.pack.buckets import assign_buckets
from pretok_assets.pack.checks.packed import checks
from pretok_assets.pack.id_counts import ID_COUNTS, IdCounts
from pretok_assets.pack.packing import lay_out
from pretok_assets.pack.parts import MAX_PARTS_PER_TASK, PartGroup
from pretok_assets.pack.rows import fill_rows
from pretok_assets.recipe.model import VALIDATION, Pack, Recipe
from pretok_assets.recipe.sides import sides_of
from pretok_assets.store import tables
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import UnitWriter, runs_of
from pretok_assets.store.runs import cut
from pretok_assets.store.tables import rows_schema
from pretok_assets.store.tokens import RECORD_WEIGHT, Ids, Ints, TokenTable, flat_ids, row_hashes
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Settings:
    seed: int
    pack: Pack
    pad_id: int | None
    width: int
    sides: tuple[str, ...]
    """Only `_plan` needs them, so a later phase never changes an earlier one's units."""


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    pad_id = vocabulary.pad_id if recipe.pack.pads else None
    return Settings(recipe.seed, recipe.pack, pad_id, vocabulary.width, sides_of(recipe))


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    stretches = list(stretches_of(settings.sides, inputs.manifests["mixed"]))
    own, plans = replace(settings, sides=()), []
    for side in settings.sides:
        plans.append(_plan_side(own, inputs, side, [s for s in stretches if s.side == side]))
    return in_shard_order(*plans)


def _plan_side(
    settings: Settings, inputs: Inputs, side: str, stretches: list[Stretch]
) -> Iterator[Unit]:
    """Plan a side from only its own sources, so that other sources never rebuild it."""
    pack, sources = settings.pack, {stretch.lineup.source for stretch in stretches}
    tokenized = inputs.manifests["tokenized"] if sources else ()
    runs = inputs.scratch.paged(runs_of(each for each in tokenized if each.source in sources))
    paged, ledger = inputs.scratch.paged(stretches), inputs.manifests["mixed"].ledger
    # The test split's documents lie scattered among the others, which are read along with them.
    encoded = inputs.manifests["tokenized"].ledger
    spanned = sum(
        each.tokens
        * encoded.items("tokens", source=each.lineup.source)["tokenized"]
        // next(own.tokens for own in each.lineup.passes if own.tokens)
        for each in stretches
    )
    seed = 0 if side.startswith(VALIDATION) else settings.seed
    for shard, buckets in assign_buckets(
        side,
        len(runs),
        inputs,
        tokens=ledger.items("tokens", side=side)["mixed"],
        documents=ledger.items("documents", side=side)["mixed"],
        length=pack.length,
        read_bytes=spanned * settings.width,
        max_documents=MAX_PARTS_PER_TASK,
    ):
        yield Unit(
            shard, settings, PartGroup(buckets, paged, runs, 1 if pack.pads else pack.length, seed)
        )


def _make(settings: Settings, group: PartGroup, writer: UnitWriter) -> None:
    read = group.read(writer.store, f"u{settings.width}", writer.sizes)
    for bucket in range(group.buckets.first, group.buckets.stop):
        _pack_bucket(next(read), group.buckets.side, bucket, settings, writer)


def _pack_bucket(
    table: TokenTable, side: str, bucket: int, settings: Settings, writer: UnitWriter
) -> None:
    pack, sizes = settings.pack, writer.sizes
    layout = lay_out(table.length, pack, sizes.geometry.window_documents)
    fetched, placed, dropped, described = IdCounts(), IdCounts(), IdCounts(), []
    for ids in table.buffers:
        fetched.add(ids)
    _drop(
        table,
        layout.lost,
        "truncated" if pack.mode == "truncate" else "tail",
        side,
        dropped,
        writer,
    )
    how = {"seed": settings.seed, "row_length": pack.length, "batch_tokens": sizes.batch_tokens}
    with writer.run(rows_schema(f"u{settings.width}"), side) as run:
        for batch in fill_rows(table, layout, bucket, pad_id=settings.pad_id, **how):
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
    counts = {"fetched": fetched, "rows": placed, "dropped": dropped}
    writer.table("id_counts", [each.as_batch(item) for item, each in counts.items()])


def _drop(
    table: TokenTable, lost: Ints, item: str, side: str, id_counts: IdCounts, writer: UnitWriter
) -> None:
    """Account for the last `lost` tokens of each part."""
    table, lost = table.take(np.flatnonzero(lost)), lost[lost > 0]
    kept = table.length - lost
    is_whole = table.records["offset"].to_numpy() + kept == 0
    count_by_source(writer, item, side, table.records["source"], tokens=lost, documents=is_whole)
    for i, j in pairwise(cut(lost + RECORD_WEIGHT, writer.sizes.batch_tokens)):
        id_counts.add(table.gather(np.arange(i, j), kept[i:j], lost[i:j]))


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
    version=4,
    inputs={"mixed": "all shards"},
    settings=_settings,
    plan=_plan,
    make=_make,
    checks=checks,
    columns=_columns,
    meanings={
        "packed_as": "The row's bucket times 2^32, plus its number in that bucket.",
        "spans": "The documents in the row, and where each lies.",
        "masked": "Where each stretch that is not trained on begins and ends.",
    },
    tables={
        "packed_rows": pa.schema([*tables.ROW, *tables.integers("width", "filled")]),
        "id_counts": ID_COUNTS,
    },
    views={"packed": "SELECT side, tokens AS input_ids FROM _packed"},
    ledger=(
        LedgerItem("mixed", "receives"),
        LedgerItem("truncated", "drops", "truncated"),
        LedgerItem("tail", "drops", "left over after the last full row"),
        LedgerItem("packed", "passes"),
        LedgerItem("packed", "aside", "rows packed in all", ("rows",)),
        LedgerItem("padding", "aside", "padding"),
    ),
    stores="rows",
)
