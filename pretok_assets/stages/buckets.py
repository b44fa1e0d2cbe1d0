"""Deal a side's buckets to shards and to tasks, for the reading half of either shuffle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import pyarrow as pa

from pretok_assets.stages.context import Context
from pretok_assets.stages.keys import Side, bucket_edge
from pretok_assets.store.exchange import buckets_per_task, read_buckets
from pretok_assets.store.runs import Run
from pretok_assets.store.tokens import TokenTable


@dataclass(frozen=True)
class Buckets:
    """Neighbouring buckets of one side, which one task reads together."""

    side: Side
    first: int
    stop: int
    total: int

    def read(
        self, context: Context, runs: Sequence[Run], schema: pa.Schema
    ) -> Iterator[TokenTable]:
        edges = [bucket_edge(self.side, b, self.total) for b in range(self.first, self.stop + 1)]
        return read_buckets(context.store, runs, schema, edges, context.sizes)


def deal(
    context: Context, side: Side, runs: Sequence[Run], *, tokens: int, documents: int
) -> Iterator[tuple[int, Buckets]]:
    """Each task's shard and buckets, in key order. A side without tokens has none."""
    if not tokens:
        return
    shards, sizes = context.recipe.shards, context.sizes
    total = sizes.geometry.buckets(tokens, documents, context.recipe.pack.length, shards)
    per_task = buckets_per_task(len(runs), total, tokens * context.vocabulary.width, sizes)
    for shard, group in groupby(range(total), lambda bucket: bucket * shards // total):
        owned = list(group)
        tasks = -(-len(owned) // per_task)
        edges = [owned[0] + len(owned) * task // tasks for task in range(tasks + 1)]
        for first, stop in pairwise(edges):
            yield shard, Buckets(side, first, stop, total)
