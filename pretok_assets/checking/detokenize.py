"""`detokenize(ids)` in SQL: the text of a list of token ids, by the dataset's own tokenizer."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import PythonUDFType

from pretok_assets.engine.context import Context
from pretok_assets.errors import CallbackFailures, RecipeError

NAME = "detokenize"


@contextmanager
def detokenizing(connection: duckdb.DuckDBPyConnection, context: Context) -> Iterator[None]:
    """Define the function, and remove it afterwards, since the engine outlives this tokenizer."""
    decode, size = context.reference().decode, context.vocabulary.size
    failures = CallbackFailures()

    def text_of(ids: pa.Array) -> str:
        ids = ids.filter(pc.greater_equal(ids, 0))  # `labels` has -100 on padding
        if len(ids) and (largest := pc.max(ids).as_py()) >= size:
            raise RecipeError(
                f"{NAME}: this tokenizer has ids 0 to {size - 1:,}, and no {largest:,}"
            )
        return decode(ids.to_numpy().tolist())

    @failures.noting()
    def texts_of(lists: pa.ChunkedArray) -> pa.Array:
        return pa.array((text_of(ids.values) for ids in lists), pa.large_string())

    connection.create_function(NAME, texts_of, ["BIGINT[]"], "VARCHAR", type=PythonUDFType.ARROW)
    try:
        with failures.raising():
            yield
    finally:
        connection.abort()  # DuckDB removes nothing while a result is unread
        connection.remove_function(NAME)
