"""Assign a side's buckets to shards and to tasks, for the reading half of either shuffle."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import groupby, pairwise

import pyarrow as pa

from pretok_assets.engine.stage import Inputs
from pretok_assets.kernels.keys import bucket_edge
from pretok_assets.store.exchange import buckets_per_task, read_buckets
from pretok_assets.store.files import Store
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tokens import TokenTable


@dataclass(frozen=True)
class Buckets:
    """Neighbouring buckets of one side, which one task reads together."""

    side: str
    first: int
    stop: int
    total: int


@dataclass(frozen=True)
class BucketGroup:
    """Some buckets, and the runs that they are read from."""

    runs: Paged[Run]
    buckets: Buckets

    def read(self, store: Store, schema: pa.Schema, sizes: Sizes) -> Iterator[TokenTable]:
        """Yield the records of each bucket in turn."""
        side, first, stop, total = astuple(self.buckets)
        edges = [bucket_edge(side, bucket, total) for bucket in range(first, stop + 1)]
        return read_buckets(store, self.runs, schema, edges, sizes)


def assign_buckets(
    side: str,
    runs: Paged[Run],
    inputs: Inputs,
    *,
    tokens: int,
    documents: int,
    length: int,
    width: int,
    max_documents: int | None = None,
) -> Iterator[tuple[int, BucketGroup]]:
    """Yield each task's shard and buckets, in key order. A side without tokens gets no task."""
    if not tokens:
        return
    shards, sizes = inputs.shards, inputs.scratch.sizes
    total = sizes.geometry.buckets(tokens, documents, length, shards)
    per_task = buckets_per_task(len(runs), total, tokens * width, sizes)
    if max_documents:
        per_task = min(per_task, max(1, max_documents * total // max(documents, 1)))
    for shard, group in groupby(range(total), lambda bucket: bucket * shards // total):
        owned = list(group)
        tasks = -(-len(owned) // per_task)
        edges = [owned[0] + len(owned) * task // tasks for task in range(tasks + 1)]
        for first, stop in pairwise(edges):
            yield shard, BucketGroup(runs, Buckets(side, first, stop, total))
