"""Divide an exchange among tasks: the writing by groups of tables, and the reading by keys."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeVar

import pyarrow as pa

from pretok_assets.engine.stage import Inputs
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import KEY_SPACE, Run, read_range

T = TypeVar("T")
_TABLES_PER_TASK, _FEWEST = 1000, 1 / 16


class KeyRange(NamedTuple):
    runs: Paged[Run]
    start: int
    stop: int

    def read(
        self, store: Store, schema: pa.Schema, side: str | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Read the range from every run, or from those of one side."""

        def read_run(run: Run) -> list[pa.RecordBatch]:
            return list(read_range(store, run, schema, self.start, self.stop))

        runs = (run for run in self.runs if side in (None, run.side))
        return (batch for some in store.each(read_run, runs) for batch in some)


def in_ranges(
    runs: Iterable[Run], inputs: Inputs, fewest: float = _FEWEST, most: float = 1
) -> Iterator[KeyRange]:
    """`fewest` and `most` limit a task's records, as multiples of `Sizes.range_documents`."""
    paged = inputs.scratch.paged(runs)
    records = sum(run.records for run in paged)
    tasks = -(-records // _records_per_task(records, inputs, fewest, most))
    edges = (KEY_SPACE * n // max(tasks, 1) for n in range(tasks + 1))
    return (KeyRange(paged, start, stop) for start, stop in pairwise(edges))


def in_groups(
    items: Iterable[T], table_of: Callable[[T], Table], inputs: Inputs
) -> Iterator[Paged[T]]:
    documents = inputs.manifests["sampled_subset"].ledger.items("documents")["sampled"]
    group, rows, limit = [], 0, _records_per_task(documents, inputs)
    for item in items:
        group.append(item)
        if (rows := rows + table_of(item).rows) >= limit or len(group) == _TABLES_PER_TASK:
            yield inputs.scratch.paged(group)
            group, rows = [], 0
    if group:
        yield inputs.scratch.paged(group)


def _records_per_task(
    records: int, inputs: Inputs, fewest: float = _FEWEST, most: float = 1
) -> int:
    """Enough tasks for a large machine, as long as that makes them neither large nor tiny."""
    usual, tasks = inputs.scratch.sizes.range_documents, inputs.scratch.sizes.range_tasks
    return int(min(max(-(-records // tasks), usual * fewest, 1), usual * most))
