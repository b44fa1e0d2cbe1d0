"""Pack each bucket of shuffled documents into rows, and write them as a run in row order.

This reads the document shuffle and writes the row shuffle. Buckets are packed alone, so that
any worker can do any of them. Cost: `concat` loses under one row per bucket.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pretok_assets.stages import keys
from pretok_assets.stages.buckets import Buckets, deal
from pretok_assets.stages.context import Context, Unit
from pretok_assets.stages.documents import count_by_source, count_spans, in_order
from pretok_assets.stages.measures import IdCounts
from pretok_assets.stages.packing import lay_out
from pretok_assets.stages.rows import fill_rows
from pretok_assets.store.manifests import Manifest, Output, total
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import Run, cut
from pretok_assets.store.tables import documents_schema, rows_schema
from pretok_assets.store.tokens import (
    RECORD_WEIGHT,
    Ids,
    Ints,
    TokenTable,
    flat_ids,
    row_hashes,
)


def plan(context: Context, tokenized: list[Manifest]) -> list[Unit]:
    recipe = context.recipe
    runs = [run for manifest in tokenized for run in manifest.runs]
    settings = fingerprint(
        sorted(run.data.checksum for run in runs),
        (recipe.seed, recipe.sample.dedup, [source.name for source in recipe.sources]),
        (recipe.pack, context.vocabulary.pad_id, context.sizes.geometry),
    )
    return [
        Unit(shard, fingerprint(settings, buckets), partial(_pack, runs, buckets))
        for shard, buckets in document_buckets(context, tokenized)
    ]


def document_buckets(context: Context, tokenized: list[Manifest]) -> Iterator[tuple[int, Buckets]]:
    runs, ledger = [run for manifest in tokenized for run in manifest.runs], total(tokenized)
    for side in keys.SIDES:
        # Duplicates count, since how many a run dropped by itself depends on where runs end.
        tokens, documents = ledger.items("tokens", side=side), ledger.items("documents", side=side)
        yield from deal(
            context,
            side,
            runs,
            tokens=tokens["tokenized"] + tokens["duplicate"],
            documents=documents["tokenized"] + documents["duplicate"],
        )


def _pack(runs: Sequence[Run], buckets: Buckets, context: Context, output: Output) -> None:
    tables = buckets.read(context, runs, documents_schema(context.vocabulary.dtype))
    for bucket in range(buckets.first, buckets.stop):
        _pack_bucket(next(tables), buckets.side, bucket, context, output)


def _pack_bucket(
    table: TokenTable, side: keys.Side, bucket: int, context: Context, output: Output
) -> None:
    recipe, sizes = context.recipe, context.sizes
    order, duplicates = in_order(table.records, recipe)
    layout = lay_out(table.length[order], recipe.pack, sizes.geometry.window_documents)
    layout = replace(layout, document=order[layout.document])

    placed, dropped, described = IdCounts(), IdCounts(), []
    _drop(table, duplicates, table.length[duplicates], "duplicate", side, dropped, context, output)
    reason = "truncated" if recipe.pack.mode == "truncate" else "tail"
    _drop(table, order, layout.lost, reason, side, dropped, context, output)
    with output.run(rows_schema(context.vocabulary.dtype), side) as run:
        for batch in fill_rows(table, layout, side, bucket, context):
            run.write(batch, sizes.segment_bytes)
            ids, lengths = flat_ids(batch["tokens"])
            placed.add(ids)
            count_spans(output, recipe, "packed", side, batch["spans"])
            described.append(_describe(batch, ids, lengths))
    output.count("buckets", "packed", 1, side=side)
    if recipe.pack.pads:
        padding = layout.rows * recipe.pack.length - layout.length.sum()
        output.count("tokens", "padding", padding, side=side)
    output.table("packed_rows", described, side)
    output.table("ids_out", [placed.as_batch("rows"), dropped.as_batch("dropped")])


def _drop(
    table: TokenTable,
    documents: Ints,
    lost: Ints,
    item: str,
    side: str,
    id_counts: IdCounts,
    context: Context,
    output: Output,
) -> None:
    """Account for the last `lost` tokens of each of these documents."""
    documents, lost = documents[lost > 0], lost[lost > 0]
    kept, names = table.length[documents] - lost, table.records["source"].take(documents)
    count_by_source(output, context.recipe, item, side, names, tokens=lost, documents=kept == 0)
    for i, j in pairwise(cut(lost + RECORD_WEIGHT, context.sizes.batch_tokens)):
        id_counts.add(table.gather(documents[i:j], kept[i:j], lost[i:j]))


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
