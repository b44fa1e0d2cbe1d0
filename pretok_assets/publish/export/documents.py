"""Whole documents in shuffled order, after dedup and repeats, for trainers that pack.

They are read as `packed` reads them, so the order is the same. Memory: one bucket.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import pyarrow as pa

from pretok_assets.publish.export.format import Part, Plan, count_files
from pretok_assets.stages.buckets import Buckets
from pretok_assets.stages.context import Context
from pretok_assets.stages.documents import in_order
from pretok_assets.stages.keys import SIDES, Side
from pretok_assets.stages.packed import document_buckets
from pretok_assets.stages.session import Session
from pretok_assets.store.manifests import total
from pretok_assets.store.runs import Run
from pretok_assets.store.tables import documents_schema


@dataclass(frozen=True)
class Documents(Part):
    runs: Sequence[Run]
    buckets: Sequence[Buckets]

    def read(self, context: Context) -> Iterator[pa.RecordBatch] | None:
        """The documents in batches. By chance there may be none, and no reader maps 0 bytes."""
        batches = self._batches(context)
        first = next(batches, None)
        return None if first is None else chain([first], batches)

    def _batches(self, context: Context) -> Iterator[pa.RecordBatch]:
        schema = documents_schema(context.vocabulary.dtype)
        for buckets in self.buckets:
            for table in buckets.read(context, self.runs, schema):
                order, _ = in_order(table.records, context.recipe)
                yield from table.take(order).batches(context.sizes.batch_tokens)
                del table  # before the next one is read


def plan_documents(session: Session) -> Plan[Documents]:
    context, tokenized = session.context, session.survey["tokenized"].manifests()
    dealt: dict[tuple[Side, int], list[Buckets]] = defaultdict(list)
    for _, buckets in document_buckets(context, tokenized):
        for number, share in _by_file(buckets, context.recipe.shards):
            dealt[buckets.side, number].append(share)
    runs = [run for manifest in tokenized for run in manifest.runs]
    parts = [Documents(side, number, runs, shares) for (side, number), shares in dealt.items()]

    made, packed = total(tokenized), total(session.survey["packed"].manifests())
    kept = Counter({side: made.items("tokens", side=side)["tokenized"] for side in SIDES})
    dropped = Counter({side: packed.items("tokens", side=side)["duplicate"] for side in SIDES})
    return Plan(parts, kept - dropped)


def _by_file(buckets: Buckets, shards: int) -> Iterator[tuple[int, Buckets]]:
    """Which buckets are read together depends on run sizes. Which share a file must not."""
    files = count_files(buckets.total, shards)
    numbers = range(buckets.first, buckets.stop)
    for file, group in groupby(numbers, lambda bucket: bucket * files // buckets.total):
        held = list(group)
        yield file, replace(buckets, first=held[0], stop=held[-1] + 1)


def refusal_of_documents(context: Context) -> str | None:
    recipe = context.recipe
    if recipe.split.by == "row" and recipe.split.test_fraction:
        return (
            "it holds whole documents, and with `split.by: row` one can be on both sides.\n"
            "Set `split.by: document`, or export rows as `nanotron` or `datasets`."
        )
    if recipe.output.train_rows:
        return (
            "it holds whole documents, and `output.train_rows` keeps a number of rows.\n"
            "Size the dataset with `sample.fraction`, or export rows as `nanotron` or `datasets`."
        )
    return None
