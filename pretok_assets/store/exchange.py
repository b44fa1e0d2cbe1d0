"""Turn many sorted runs into buckets: the one mechanism behind both shuffles.

A bucket is a key range, so what it holds depends on keys alone and never on how records were
divided into runs. Reading every bucket from every run would take runs x buckets reads. A task
therefore reads one range per run for a whole group of buckets, and separates them on local disk.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from pretok_assets.store.files import Store
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run, read_range, write_run
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tokens import TokenTable

Reader = Callable[[Run], Iterable[pa.RecordBatch]]


def buckets_per_task(runs: int, buckets: int, total_bytes: int, sizes: Sizes) -> int:
    """How many neighbouring buckets to read together, so that each read is worth its round trip."""
    return max(1, math.ceil(sizes.min_read_bytes * runs * buckets / total_bytes))


def read_buckets(
    store: Store,
    runs: Paged[Run] | Sequence[Run],
    schema: pa.Schema,
    edges: Sequence[int],
    sizes: Sizes,
    read: Reader | None = None,
) -> Iterator[TokenTable]:
    """Yield the records between each pair of edges, unordered within a bucket.

    `read` gives a run's records between the outer edges. By default it reads that key range.
    """

    def between(source: Store, start: int, stop: int) -> Reader:
        return lambda run: read_range(source, run, schema, start, stop)

    def fetch(source: Store, runs: Iterable[Run], read: Reader) -> TokenTable:
        parts = source.each(lambda run: list(read(run)), runs)
        return TokenTable.of((batch for part in parts for batch in part), schema)

    read = read or between(store, edges[0], edges[-1])
    if len(edges) == 2:
        yield fetch(store, runs, read)
        return
    with tempfile.TemporaryDirectory(prefix="pretok-spill-", dir=store.scratch()) as folder:
        disk, spills = Store(folder), []
        # Keys are uniform, so this many runs' ranges add up to about one bucket.
        step, remaining = max(1, len(runs) // (len(edges) - 1)), iter(runs)
        for first in range(0, len(runs), step):
            part = fetch(store, islice(remaining, step), read)
            spills.append(_spill(disk, str(first), part, schema, sizes))
            del part
        for start, stop in pairwise(edges):
            yield fetch(disk, spills, between(disk, start, stop))


def _spill(disk: Store, name: str, table: TokenTable, schema: pa.Schema, sizes: Sizes) -> Run:
    table = table.take(np.argsort(table.records["key"].to_numpy()))
    with write_run(disk, name, schema) as writer:
        for batch in table.batches(sizes.batch_tokens):
            writer.write(batch, sizes.segment_bytes)
    return writer.run
