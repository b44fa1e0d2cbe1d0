"""Hand a stage's inputs to DuckDB, and stream its results back."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.errors import CallbackFailures
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, read_table


def load_batches(
    connection: DuckDBPyConnection, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    """Create a table, which DuckDB spills to disk if it is large."""
    failures = CallbackFailures()

    def read() -> Iterator[pa.RecordBatch]:
        with failures.noting():
            yield from (batch.select(schema.names).cast(schema) for batch in batches)

    connection.register("batches", pa.RecordBatchReader.from_batches(schema, read()))
    with failures.raising():
        connection.execute(f"CREATE TEMP TABLE {name} AS FROM batches")


def load_tables(
    connection: DuckDBPyConnection,
    name: str,
    schema: pa.Schema,
    store: Store,
    tables: Iterable[Table],
) -> None:
    contents = store.each(partial(read_table, store), tables)
    load_batches(connection, name, schema, (b for table in contents for b in table.to_batches()))


def register_rows(
    connection: DuckDBPyConnection, name: str, schema: pa.Schema, rows: Iterable[Sequence[object]]
) -> None:
    records = [dict(zip(schema.names, row, strict=True)) for row in rows]
    connection.register(name, pa.Table.from_pylist(records, schema))


def stream(
    connection: DuckDBPyConnection, query: str, *values: object, rows: int = 2**12
) -> Iterator[pa.RecordBatch]:
    reader: Any = connection.sql(query, params=values).to_arrow_reader(rows)
    yield from reader
