"""Spread a query over all the shards among tasks, so that none reads more than a part of a table.

Each task of a summary writes its rows as a run. A summary by text is keyed by the text's hash, so a
later task gets every row about its share of the texts in one read from each run. A summary that
fits in one task is made by the task that reads it.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

import duckdb
import pyarrow as pa

from pretok_assets.checking.database import connect
from pretok_assets.checking.examine import examine, explained
from pretok_assets.checking.selection import Selection, StoredSummary, TableOfShard
from pretok_assets.engine.check import Check, Finding, Query, Row, Summary
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Task
from pretok_assets.store.files import Store
from pretok_assets.store.paged import Scratch
from pretok_assets.store.runs import KEY_SPACE, Run, write_run
from pretok_assets.store.sizes import Sizes


@dataclass
class Divider:
    context: Context
    whole: Selection
    scratch: Scratch
    run: Callable[[list[Any]], list[Any]]
    """Runs tasks, and gives their results."""
    _made: dict[str, StoredSummary] = field(default_factory=dict)
    _divided: dict[tuple[str, ...], list[Selection]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._sent = self.whole.paged(self.scratch)

    def tasks_of(self, checks: Mapping[str, Check]) -> list[Task[dict[str, Finding]]]:
        """Return a task for each part of a divided check. The others share one if there is little
        data, and otherwise only if they begin with the same summary."""
        self._prepare(list(checks.values()))
        size = sum(selected.shard.size for selected in self.whole.shards)
        tasks, groups = list[Task[dict[str, Finding]]](), defaultdict[str, dict[str, Check]](dict)
        for key, check in checks.items():
            if (selections := self.selections(check))[1:]:
                tasks += [partial(examine, self.context, each, {key: check}) for each in selections]
            else:
                name = check.summaries[0].name if check.summaries else key
                groups[name if size > self.context.sizes.check_part_bytes else ""][key] = check
        whole = self.selections(Query())[0]
        return [*(partial(examine, self.context, whole, own) for own in groups.values()), *tasks]

    def rows(self, query: Query) -> list[Row]:
        """Run a query whose result is small. If it is divided, each part gives its own rows."""
        tasks = [partial(_rows, self.context, each, query) for each in self.selections(query)]
        return list(chain(*self.run(tasks)))

    def selections(self, query: Query) -> list[Selection]:
        """Return a selection for each of the query's tasks, after making the summaries it needs."""
        self._prepare([query])
        return [
            replace(part, summaries={**self._made, **part.summaries})
            for part in self._division(query)
        ]

    def _prepare(self, queries: Sequence[Query]) -> None:
        self._make([each for query in queries for each in query.summaries], even_whole=False)
        divided = [query for query in queries if self._division(query)[1:]]
        # Make even the undivided summaries of a divided query, or each task would repeat them.
        self._make([each for query in divided for each in query.summaries], even_whole=True)

    def _division(self, query: Query) -> list[Selection]:
        parts = self._parts(query.divides) if query.divides else []
        return parts if parts[1:] else [self._sent]

    def _parts(self, name: str | tuple[str, ...]) -> list[Selection]:
        if isinstance(name, str) and (summed := self._made.get(name)):
            edges = [KEY_SPACE * n // len(summed.runs) for n in range(len(summed.runs) + 1)]
            ranges = (replace(summed, start=start, stop=stop) for start, stop in pairwise(edges))
            return [replace(self._sent, summaries={name: each}) for each in ranges]
        if (kinds := (name,) if isinstance(name, str) else name) not in self._divided:
            paged, sizes = self.scratch.paged, self.context.sizes
            total = sum(table.file.size for kind in kinds for _, table in self.whole.tables(kind))
            tables = chain(*map(self.whole.tables, kinds))
            self._divided[kinds] = [
                replace(
                    self._sent, parts={k: paged(t for t in part if t[1].kind == k) for k in kinds}
                )
                for part in _in_parts(tables, total, sizes)
            ]
        return self._divided[kinds]

    def _make(self, summaries: Sequence[Summary], *, even_whole: bool) -> None:
        """Make the missing summaries. Those that do not read each other share a round of tasks."""
        if not (lacking := {each.name: each for each in summaries if each.name not in self._made}):
            return
        self._prepare(list(lacking.values()))  # this makes the summaries that these ones read
        tasks = {
            name: [partial(_write, self.context, summary, self.scratch.folder, p) for p in parts]
            for name, summary in lacking.items()
            if name not in self._made and ((parts := self.selections(summary))[1:] or even_whole)
        }
        written = iter(self.run([task for own in tasks.values() for task in own]))
        for name, own in tasks.items():
            schemas, runs = zip(*islice(written, len(own)), strict=True)
            self._made[name] = StoredSummary(
                self.scratch.folder, schemas[0], self.scratch.paged(runs)
            )


def _in_parts(
    tables: Iterable[TableOfShard], total_bytes: int, sizes: Sizes
) -> Iterator[list[TableOfShard]]:
    """Enough parts for a large machine, as long as that makes them neither large nor tiny."""
    wanted = max(total_bytes // sizes.range_tasks, sizes.min_check_part_bytes)
    limit = min(wanted, sizes.check_part_bytes)
    part, size = list[TableOfShard](), 0
    for shard, table in tables:
        size += table.file.size
        if part and (size > limit or len(part) >= sizes.check_part_files):
            yield part
            part, size = [], table.file.size
        part.append((shard, table))
    yield part


def _rows(context: Context, selection: Selection, query: Query) -> list[Row]:
    with connect(context, selection) as database:
        return database.rows(query.query, database.prepare(query))


def _write(
    context: Context, summary: Summary, folder: Store, selection: Selection
) -> tuple[pa.Schema, Run]:
    key = "hash(text_hash)" if summary.is_by_text else "0::UBIGINT"
    query = f"SELECT {key} AS key, * FROM ({summary.query})" + " ORDER BY key" * summary.is_by_text
    with connect(context, selection) as database, explained(f"summary {summary.name}"):
        batches = database.batches(query, database.prepare(summary))
        with write_run(folder, uuid.uuid4().hex, batches.schema, compression="lz4") as writer:
            for batch in _results(batches):
                writer.write(batch)
        return batches.schema, writer.run


def _results(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Yield the batches. Arrow raises a late query error as `OSError`, as if the disk were full."""
    try:
        yield from reader
    except (OSError, pa.ArrowException) as error:
        raise duckdb.Error(str(error)) from None
