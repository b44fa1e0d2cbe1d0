"""Start DuckDB, hand it a stage's inputs, and stream its results back."""

import os
import signal
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.errors import CallbackFailures
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, UnitWriter, read_table

_STAGE_MB = 256


@contextmanager
def plain_connection() -> Iterator[DuckDBPyConnection]:
    """Open a private engine for a stage's own tables. Closing it gives its memory back."""
    with start_engine(1, _STAGE_MB) as engine, cursor_of(engine) as connection:
        yield connection


@contextmanager
def cursor_of(engine: DuckDBPyConnection) -> Iterator[DuckDBPyConnection]:
    with engine.cursor() as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            yield connection
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB has swallowed a Ctrl-C
                signal.raise_signal(signal.SIGINT)
            raise


def start_engine(threads: int, megabytes: int) -> DuckDBPyConnection:
    """Start an engine that stays offline, and spills to disk beyond its memory limit."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "threads": threads,
        "memory_limit": f"{megabytes}MB",
        "temp_directory": os.path.join(tempfile.gettempdir(), f"pretok-duckdb-{uuid.uuid4().hex}"),
    }
    return duckdb.connect(config=config)


def load_batches(
    connection: DuckDBPyConnection,
    name: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    query: str = "FROM batches",
) -> None:
    """Create a table, which DuckDB spills to disk if it is large."""
    failures = CallbackFailures()

    def read() -> Iterator[pa.RecordBatch]:
        with failures.noting():
            yield from (batch.select(schema.names).cast(schema) for batch in batches)

    connection.register("batches", pa.RecordBatchReader.from_batches(schema, read()))
    with failures.raising():
        connection.execute(f"CREATE TEMP TABLE {name} AS {query}")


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


def write_results(
    writer: UnitWriter, schema: pa.Schema, side: str, results: Iterable[pa.RecordBatch]
) -> None:
    """Store a query's results, which are in key order, as a run."""
    with writer.run(schema, side, compression="lz4") as run:
        for batch in results:
            run.write(batch.select(schema.names).cast(schema))
