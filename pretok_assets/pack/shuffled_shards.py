"""Decide the rows' final order: the reading half of the row shuffle.

Each bucket becomes a table of its rows in that order, with their hashes and spans. The tokens stay
in `packed`, from where `pack/shuffled_rows.py` fetches them for the files and for the view.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.engine.counting import count_spans
from pretok_assets.engine.stage import Inputs, Made, Stage, Unit, in_shard_order
from pretok_assets.pack.buckets import Buckets, assign_buckets
from pretok_assets.pack.checks.shuffled_shards import checks
from pretok_assets.pack.shuffled_rows import RowRange, number_buckets
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources, validation_sides
from pretok_assets.recipe.source import steps_of
from pretok_assets.store.exchange import read_buckets
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import UnitWriter, runs_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import KEY_SPACE, Run
from pretok_assets.store.tables import MASKED, ROW, SPAN, integers, rows_schema
from pretok_assets.store.tokens import TokenTable, flat_ids, row_hashes
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Settings:
    length: int
    width: int


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    return Settings(recipe.pack.length, vocabulary.width)


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    entries = inputs.manifests["packed"].ledger.entries
    sides = sorted({entry.side for entry in entries}, key=lambda side: (side != "train", side))
    return in_shard_order(*(_plan_side(settings, inputs, side) for side in sides))


def _plan_side(settings: Settings, inputs: Inputs, side: str) -> Iterator[Unit]:
    packed = inputs.manifests["packed"]
    runs = inputs.scratch.paged(run for run in runs_of(packed) if run.side == side)
    tokens = packed.ledger.items("rows", side=side)["packed"] * settings.length
    documents = packed.ledger.items("documents", side=side)["packed"]
    sizes = {"tokens": tokens, "documents": documents, "length": settings.length}
    for shard, buckets in assign_buckets(
        side, len(runs), inputs, read_bytes=tokens * settings.width, **sizes
    ):
        yield Unit(shard, settings, (runs, buckets))


def _make(settings: Settings, inputs: tuple[Paged[Run], Buckets], writer: UnitWriter) -> None:
    runs, buckets = inputs
    edges = [KEY_SPACE * n // buckets.total for n in range(buckets.first, buckets.stop + 1)]
    read = read_buckets(writer.store, runs, rows_schema(f"u{settings.width}"), edges, writer.sizes)
    for bucket in range(buckets.first, buckets.stop):
        _write_bucket(_in_order(next(read)), buckets.side, bucket, writer)


def _in_order(rows: TokenTable) -> TokenTable:
    return rows.take(np.lexsort((rows.records["packed_as"], rows.records["key"])))


def _write_bucket(rows: TokenTable, side: str, bucket: int, writer: UnitWriter) -> None:
    batches = rows.batches(writer.sizes.batch_tokens, np.int32)
    hashes = [np.empty(0, np.uint64), *(row_hashes(*flat_ids(each["tokens"])) for each in batches)]
    count_spans(writer, "shuffled", side, rows.records["spans"])
    columns = {
        "side": pa.repeat(side, len(rows)),
        "bucket": np.full(len(rows), bucket),
        "position": np.arange(len(rows)),
        "hash": np.concatenate(hashes),
        **{name: rows.records[name] for name in ("key", "packed_as", "spans", "masked")},
    }
    writer.table("shuffled_rows", [pa.record_batch(columns)], side)


def _refusal(recipe: Recipe, inputs: Inputs) -> str | None:
    ledger = inputs.manifests["packed"].ledger
    if recipe.mix or ledger.items("rows", side="train")["packed"]:
        return None
    tokens, length = ledger.items("tokens", side="train")["tail"], recipe.pack.length
    remedies = ["add text"]
    if tokens:
        remedies += [f"lower `pack.length` to {tokens:,} or less", "use `pack.mode: best_fit`"]
    if any(step.where for source in recipe.sources for step in steps_of(source)):
        remedies.append("loosen `where`")
    if any(isinstance(source.repeat, str) for source in recipe.sources):
        remedies.append("make `repeat` above 0 for more documents")
    if masked_sources(recipe):
        remedies.append("raise `pack.length`, as a longer conversation is dropped")
    if recipe.sample.near_dedup:
        remedies.append("raise `sample.near_dedup`")
    if recipe.decontaminate:
        remedies.append("see in the view `contamination` whether leaks took the text")
    if recipe.sample.fraction < 1:
        remedies.append("raise `sample.fraction`")
    if recipe.split.document_fraction:
        remedies.append("lower `split.test_fraction`")
    if validation_sides(recipe):
        remedies.append("hold less out for validation")
    if recipe.tokenize.min_tokens > 1:
        remedies.append("lower `tokenize.min_tokens`")
    return (
        f"The corpus gave {tokens:,} tokens to train on, too few for one row of "
        f"{length:,}.\nTo get rows: {', or '.join(remedies)}."
    )


def _records(made: Made) -> Iterator[pa.RecordBatch]:
    schema, packed = rows_schema(made.vocabulary.dtype), defaultdict(list)
    for run in runs_of(made.manifests("packed")):
        packed[run.side].append(run)
    for manifest in made.manifests(STAGE.name):
        if buckets := list(number_buckets([manifest])):
            rows = RowRange(0, buckets[-1].stop_idx, buckets)
            for table in rows.read(made.store, packed, schema, made.sizes):
                yield from table.batches(made.sizes.batch_tokens)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return rows_schema(dtype)


_POSITION = [("side", pa.string()), *integers("bucket", "position")]
STAGE = Stage(
    name="shuffled_shards",
    description="The rows in their final order.",
    version=4,
    inputs={"packed": "all shards"},
    settings=_settings,
    plan=_plan,
    refusal=_refusal,
    make=_make,
    checks=checks,
    columns=_columns,
    records=_records,
    tables={"shuffled_rows": pa.schema([*ROW, *_POSITION, ("spans", pa.list_(SPAN)), MASKED])},
    views={"shuffled_shards": "SELECT tokens AS input_ids FROM _shuffled_shards"},
    ledger=(LedgerItem("packed", "receives"), LedgerItem("shuffled", "passes")),
)
