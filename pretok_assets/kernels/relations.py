"""Hand a stage's inputs to DuckDB, and stream its results back."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, read_table
from pretok_assets.store.paged import Paged

_BATCH_ROWS = 2**12


def register_rows(
    connection: DuckDBPyConnection, name: str, schema: pa.Schema, rows: Iterable[Sequence[object]]
) -> None:
    records = [dict(zip(schema.names, row, strict=True)) for row in rows]
    connection.register(name, pa.Table.from_pylist(records, schema))


def register_stream(
    connection: DuckDBPyConnection,
    name: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    store: Store,
    tables: Iterable[Table],
) -> None:
    """Register batches as a relation that can be read once.

    Their `tables` are verified first, because DuckDB would wrap an error raised while it reads, and
    so hide which file is damaged.
    """
    for table in tables:
        store.read_intact(table.file)
    connection.register(name, pa.RecordBatchReader.from_batches(schema, batches))


def register_tables(
    connection: DuckDBPyConnection, name: str, schema: pa.Schema, store: Store, tables: Paged[Table]
) -> None:
    batches = (batch for table in tables for batch in read_table(store, table).to_batches())
    register_stream(connection, name, schema, (b.cast(schema) for b in batches), store, tables)


def stream(connection: DuckDBPyConnection, query: str, *values: str) -> Iterator[pa.RecordBatch]:
    reader: Any = connection.sql(query, params=values).to_arrow_reader(_BATCH_ROWS)
    yield from reader
