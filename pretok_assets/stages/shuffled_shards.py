"""Put the rows in their final order: the reading half of the row shuffle.

Each bucket becomes a run keyed by position, so that any range of `idx` is one read.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from pretok_assets.errors import PretokError
from pretok_assets.stages import keys
from pretok_assets.stages.buckets import Buckets, deal
from pretok_assets.stages.context import Context, Unit
from pretok_assets.stages.documents import count_spans
from pretok_assets.store.ledger import Ledger
from pretok_assets.store.manifests import Manifest, Output, total
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import Run
from pretok_assets.store.tables import rows_schema
from pretok_assets.store.tokens import TokenTable, flat_ids, row_hashes


def plan(context: Context, packed: list[Manifest]) -> list[Unit]:
    ledger, units = total(packed), []
    if not ledger.items("rows", side="train")["packed"]:
        raise PretokError(_explain_no_rows(context, ledger))
    for side in keys.SIDES:
        runs = [run for manifest in packed for run in manifest.runs if run.side == side]
        inputs = fingerprint([run.data.checksum for run in runs])
        tokens = ledger.items("rows", side=side)["packed"] * context.recipe.pack.length
        documents = ledger.items("documents", side=side)["packed"]
        for shard, buckets in deal(context, side, runs, tokens=tokens, documents=documents):
            make = partial(_shuffle, runs, buckets)
            units.append(Unit(shard, fingerprint(inputs, buckets), make))
    return units


def _shuffle(runs: Sequence[Run], buckets: Buckets, context: Context, output: Output) -> None:
    tables = buckets.read(context, runs, rows_schema(context.vocabulary.dtype))
    for bucket in range(buckets.first, buckets.stop):
        _shuffle_bucket(_in_order(next(tables)), buckets.side, bucket, context, output)


def _in_order(rows: TokenTable) -> TokenTable:
    return rows.take(np.lexsort((rows.records["packed_as"], rows.records["key"])))


def _shuffle_bucket(
    rows: TokenTable, side: str, bucket: int, context: Context, output: Output
) -> None:
    hashes = [np.empty(0, np.uint64)]
    with output.run(rows_schema(context.vocabulary.dtype), side) as run:
        for batch in rows.batches(context.sizes.batch_tokens):
            positions = np.arange(run.records, run.records + len(batch), dtype=np.uint64)
            run.write(batch.set_column(0, "key", pa.array(positions)), context.sizes.segment_bytes)
            hashes.append(row_hashes(*flat_ids(batch["tokens"])))
    count_spans(output, context.recipe, "shuffled", side, rows.records["spans"])
    columns = {
        "side": pa.repeat(side, len(rows)),
        "bucket": np.full(len(rows), bucket),
        "position": np.arange(len(rows)),
        "hash": np.concatenate(hashes),
        **{name: rows.records[name] for name in ("key", "packed_as", "spans")},
    }
    output.table("shuffled_rows", [pa.record_batch(columns)], side)


def _explain_no_rows(context: Context, ledger: Ledger) -> str:
    recipe, tokens = context.recipe, ledger.items("tokens", side="train")["tail"]
    remedies = ["add text"]
    if tokens:
        remedies += [f"lower `pack.length` to {tokens:,} or less", "use `pack.mode: best_fit`"]
    if recipe.sample.fraction < 1:
        remedies.append("raise `sample.fraction`")
    if recipe.split.test_fraction and recipe.split.by == "document":
        remedies.append("lower `split.test_fraction`")
    if recipe.tokenize.min_tokens > 1:
        remedies.append("lower `tokenize.min_tokens`")
    return (
        f"The corpus gave {tokens:,} tokens to train on, too few for one row of "
        f"{recipe.pack.length:,}.\nTo get rows: {', or '.join(remedies)}."
    )
