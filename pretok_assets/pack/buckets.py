"""Assign a side's buckets to shards and to tasks, for the reading half of either shuffle."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from pretok_assets.engine.stage import Inputs
from pretok_assets.store.exchange import buckets_per_task


@dataclass(frozen=True)
class Buckets:
    """Neighbouring buckets of one side, which one task reads together."""

    side: str
    first: int
    stop: int
    total: int


def assign_buckets(
    side: str,
    runs: int,
    inputs: Inputs,
    *,
    tokens: int,
    documents: int,
    length: int,
    read_bytes: int,
    max_documents: int | None = None,
) -> Iterator[tuple[int, Buckets]]:
    """Yield each task's shard and buckets, in key order. A side without tokens gets no task."""
    if not tokens:
        return
    shards, sizes = inputs.shards, inputs.scratch.sizes
    total = sizes.geometry.buckets(tokens, documents, length, shards)
    per_task = buckets_per_task(runs, total, read_bytes, sizes)
    if max_documents:
        per_task = min(per_task, max(1, max_documents * total // max(documents, 1)))
    for shard, group in groupby(range(total), lambda bucket: bucket * shards // total):
        owned = list(group)
        tasks = -(-len(owned) // per_task)
        edges = [owned[0] + len(owned) * task // tasks for task in range(tasks + 1)]
        for first, stop in pairwise(edges):
            yield shard, Buckets(side, first, stop, total)
