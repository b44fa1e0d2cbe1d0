"""DuckDB over a store's tables. Views are created when a query first names them."""

import re
import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from pretok_assets.checking import detokenize
from pretok_assets.checking.copies import Copies
from pretok_assets.checking.selection import Selection, StoredSummary
from pretok_assets.checking.views import (
    Select,
    internal_view,
    internal_views_in,
    public_views,
    public_views_in,
)
from pretok_assets.engine.check import Query, Summary
from pretok_assets.engine.context import Context
from pretok_assets.engine.relations import cursor_of, start_engine
from pretok_assets.errors import CallbackFailures
from pretok_assets.store.files import Store
from pretok_assets.store.runs import Run, read_range, read_segment, segments_holding

_CHECK_MB = 384
_BATCH_ROWS, _READ_BYTES = 2**13, 2**21

# `surprise` is -log10 of Hoeffding's bound on the chance that the mean of n values in [0, 1] is as
# far from `expected` as `seen` is. The bound holds for sampling with and without replacement.
_MACROS = """
CREATE MACRO entropy_term(q, p) AS
    CASE WHEN q <= 0 THEN 0 WHEN p <= 0 THEN 1e9 ELSE q * ln(q / p) END;
CREATE MACRO surprise(n, seen, expected) AS least(999, greatest(0,
    n * (entropy_term(seen, expected) + entropy_term(1 - seen, 1 - expected)) / ln(10)));
"""


class Database:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, context: Context, selection: Selection
    ) -> None:
        self.connection, self.context, self.selection = connection, context, selection
        self._defined: set[str] = set()
        self._recent_segment = lru_cache(2)(read_segment)  # one of texts, and one of their tokens
        self.cleanup = ExitStack()
        self.copies = self.cleanup.enter_context(closing(Copies(context.store)))

    def prepare(self, query: Query) -> dict[str, Any]:
        """Define what a query reads besides the views, and return its parameters."""
        for summary in query.summaries:
            self._define_summary(summary)
        if query.evidence:
            self.connection.register("evidence", query.evidence(self, **query.values))
        return query.parameters(self.context.vocabulary)

    def look_up(self, run: Run, schema: pa.Schema, key: int) -> list[pa.RecordBatch]:
        """The records with this key, one in each batch."""
        store, found = self.copies.holder_of(run), []
        for number in segments_holding(store, run, key, key + 1):
            batch = self._recent_segment(store, run, schema, number)
            found += [batch[n : n + 1] for n in np.flatnonzero(batch["key"].to_numpy() == key)]
        return found

    def require_intact(self) -> None:
        """Verify every selected table, which DuckDB would not do. Published rows are not copied."""
        tables, published = (
            [t for _, t in self.selection.tables()],
            self.context.graph.last.published,
        )
        self.copies.fetch_or_hash(table.file for table in tables if table.kind != published)
        self.copies.hash(table.file for table in tables if table.kind == published)

    def execute(self, query: str, parameters: Mapping[str, Any] | None = None) -> Any:
        self._define_internal_views(query)
        return self.connection.execute(query, bound(query, parameters or {}))

    def rows(self, query: str, parameters: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        cursor = self.execute(query, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def batches(self, query: str, parameters: Mapping[str, Any]) -> pa.RecordBatchReader:
        self._define_internal_views(query)
        result = self.connection.sql(query, params=bound(query, parameters))
        return result.to_arrow_reader(_BATCH_ROWS)

    def define_public_names(self, query: str, views: Container[str] | None = None) -> None:
        """Define the public views and functions that a user's query names.

        Such a query may need little of a large table, so from here on tables are not copied.
        """
        self.copies.stop_fetching()
        if detokenize.NAME in query.lower() and detokenize.NAME not in self._defined:
            self._defined.add(detokenize.NAME)
            self.cleanup.enter_context(detokenize.detokenizing(self.connection, self.context))
        for name in public_views_in(self.context.graph, query):
            if views is None or name in views:
                self._define(name, Select(public_views(self.context.graph)[name]))

    def _define_internal_views(self, query: str) -> None:
        for name in internal_views_in(query):
            if f"_{name}" not in self._defined:
                view = internal_view(self.context, self.selection, name, self.copies)
                self._define(f"_{name}", view)

    def _define_summary(self, summary: Summary) -> None:
        if (name := f"_{summary.name}") in self._defined:
            return
        self._defined.add(name)
        if summed := self.selection.summaries.get(summary.name):
            failures = CallbackFailures()
            batches = pa.RecordBatchReader.from_batches(summed.schema, _read(summed, failures))
            self.connection.register("summed", batches)
            with failures.raising():
                self.execute(f"CREATE TEMP TABLE {name} AS SELECT * EXCLUDE key FROM summed")
        else:
            # A summary by text is large, so make it a view, unless it needs parameters.
            values = self.prepare(summary)
            kind = "VIEW" if summary.is_by_text and not summary.values else "TABLE"
            self.execute(f"CREATE TEMP {kind} {name} AS {summary.query}", values)

    def _define(self, name: str, view: Any) -> None:
        if view is None or name in self._defined:
            return
        self._defined.add(name)
        if isinstance(view, Select):
            self._define_internal_views(view.sql)
            for variable, values in view.variables.items():
                self.connection.execute(f'SET VARIABLE "{variable}" = ?', [values])
            self.connection.execute(f"CREATE TEMP VIEW {name} AS {view.sql}")
        else:
            self.connection.register(name, view)


def _read(summed: StoredSummary, failures: CallbackFailures) -> Iterator[pa.RecordBatch]:
    """Read a summary's runs, prefetching each one's first batch, which is usually all of it."""

    def begin(run: Run) -> Iterator[pa.RecordBatch]:
        batches = read_range(
            summed.folder, run, summed.schema, summed.start, summed.stop, _READ_BYTES
        )
        return chain(list(islice(batches, 1)), batches)

    with failures.noting():
        yield from chain.from_iterable(summed.folder.each(begin, summed.runs))


@contextmanager
def connect(context: Context, selection: Selection, *, threads: int = 1) -> Iterator[Database]:
    """Open a database on a selection. Views are per connection, so the engine can be shared."""
    remote = None if context.store.is_local else context.store
    with cursor_of(_shared_engine(threading.get_ident(), threads, remote)) as connection:
        database = Database(connection, context, selection)
        with database.cleanup:
            yield database


def load_engine() -> None:
    """Start DuckDB and its Arrow support, so that a process's first check need not wait."""
    _shared_engine(threading.get_ident(), 1, None).from_arrow(pa.table({"a": [1]})).fetchall()


@lru_cache(maxsize=64)
def _shared_engine(thread: int, threads: int, remote: Store | None) -> duckdb.DuckDBPyConnection:
    engine = start_engine(threads, _CHECK_MB * threads)
    engine.execute(_MACROS)
    if remote:
        engine.register_filesystem(remote.fs)
    return engine


def bound(query: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that the query names."""
    return {name: value for name, value in parameters.items() if re.search(rf"\${name}\b", query)}
