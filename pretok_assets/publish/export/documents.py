"""Whole documents in shuffled order, after dedup and repeats, for trainers that pack.

They are read as `packed` reads them, so the order is the same. Memory: one bucket.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import pyarrow as pa

from pretok_assets.engine.context import Context
from pretok_assets.engine.state import State
from pretok_assets.kernels.buckets import BucketGroup, Buckets
from pretok_assets.kernels.documents import in_order
from pretok_assets.kernels.keys import SIDES, Side
from pretok_assets.publish.export.format import ExportPlan, Part, count_files
from pretok_assets.store.manifests import total
from pretok_assets.store.tables import documents_schema


@dataclass(frozen=True)
class Documents(Part):
    groups: Sequence[BucketGroup]

    def read(self, context: Context) -> Iterator[pa.RecordBatch] | None:
        """The documents in batches. By chance there may be none, and no reader maps 0 bytes."""
        batches = self._batches(context)
        first = next(batches, None)
        return None if first is None else chain([first], batches)

    def _batches(self, context: Context) -> Iterator[pa.RecordBatch]:
        schema = documents_schema(context.vocabulary.dtype)
        sources = [source.name for source in context.recipe.sources]
        for group in self.groups:
            for table in group.read(context.store, schema, context.sizes):
                order, _ = in_order(table.records, sources, context.recipe.sample.dedup)
                yield from table.take(order).batches(context.sizes.batch_tokens)
                del table  # before the next one is read


def plan_documents(state: State) -> ExportPlan[Documents]:
    groups: dict[tuple[Side, int], list[BucketGroup]] = defaultdict(list)
    for units in state["packed"].units.values():
        for group in (unit.inputs for unit in units.values()):
            for number, share in _by_file(group.buckets, state.context.recipe.shards):
                groups[share.side, number].append(replace(group, buckets=share))
    parts = [
        Documents(*place, groups[place]) for side in SIDES for place in groups if place[0] == side
    ]

    made, packed = total(state["tokenized"].manifests()), total(state["packed"].manifests())
    kept = Counter({side: made.items("tokens", side=side)["tokenized"] for side in SIDES})
    dropped = Counter({side: packed.items("tokens", side=side)["duplicate"] for side in SIDES})
    return ExportPlan(parts, kept - dropped)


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
