"""Evaluate a `repeat` expression on documents, with the percentiles that it asks for.

A percentile is looked up in a summary of its group's scores. That adds up the tokens in `_BINS`
bins of equal weight, each under its highest score. Summaries are joined by summarizing them again,
so a percentile is never too high, and is too low by less than 2 in `_BINS`.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from pretok_assets.engine.relations import load_batches, stream
from pretok_assets.errors import InputError
from pretok_assets.recipe.repeat import AS_IT_IS, MAX_REPEAT, NUMBER, TOKENS, Repeat, quoted
from pretok_assets.sources import Problem
from pretok_assets.sources.expressions import Expression
from pretok_assets.sources.fields import load_fields

Floats = NDArray[np.float64]
_BINS = 4096
_NULL = "For a field that may be null or missing, write `coalesce(score, 0)`."
SUMMARY = pa.schema({"call": "int32", "group": "string", "value": "double", "weight": "int64"})
"""`call` is the number of a percentile among those of the expression."""
SCORES = SUMMARY.append(pa.field("document", pa.int64()))
SUMMARIZE = f"""
    WITH by_value AS (
        SELECT call, "group", value, sum(weight) AS weight FROM scores GROUP BY ALL),
    binned AS (
        SELECT *, (sum(weight) OVER (own ORDER BY value) - weight) * {_BINS}
            // sum(weight) OVER own AS bin
        FROM by_value WINDOW own AS (PARTITION BY call, "group"))
    SELECT call, "group", max(value) AS value, sum(weight)::BIGINT AS weight
    FROM binned GROUP BY call, "group", bin ORDER BY ALL"""
_PERCENTILES = """
    SELECT document, scores.call, coalesce(share, 0) AS share FROM scores ASOF LEFT JOIN (
        SELECT *, sum(weight) OVER (own ORDER BY value) / sum(weight) OVER own AS share
        FROM summary WINDOW own AS (PARTITION BY call, "group")) below
    ON scores.call = below.call AND scores."group" = below."group" AND scores.value > below.value"""


def load_scores(
    connection: DuckDBPyConnection,
    repeat: Repeat,
    documents: Iterable[pa.RecordBatch],
    weight: str = TOKENS,
) -> None:
    """Create the table `scores`, which has a row for each document and percentile."""

    def scored() -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in documents:
            for call, percentile in enumerate(repeat.percentiles):
                found = _evaluate(percentile.sql, AS_IT_IS, batch)
                for number, each in enumerate(found):
                    if each["value"] is None or math.isnan(each["value"]):
                        raise _error(batch, number, f"has no value for {percentile.name}.\n{_NULL}")
                groups = ["\0" if each["group"] is None else each["group"] for each in found]
                values, numbers = [each["value"] for each in found], first + np.arange(len(batch))
                columns = [np.full(len(batch), call), groups, values, batch[weight], numbers]
                yield pa.record_batch(columns, SCORES.names)
            first += len(batch)

    load_batches(connection, "scores", SCORES, scored())


def look_up_percentiles(connection: DuckDBPyConnection, repeat: Repeat) -> Floats:
    """Give the rows of `scores` their percentiles in `summary`, by call and then by document."""
    ((rows,),) = connection.execute("SELECT count(*) FROM scores").fetchall()
    shares = np.empty((calls := len(repeat.percentiles), rows // max(calls, 1)))
    for batch in stream(connection, _PERCENTILES):
        shares[batch["call"].to_numpy(), batch["document"].to_numpy()] = batch["share"]
    return shares


def expected_copies(repeat: Repeat, documents: pa.RecordBatch, percentiles: Floats) -> Floats:
    names = [each.name for each in repeat.percentiles]
    found = _evaluate(repeat.sql, NUMBER, documents, dict(zip(names, percentiles, strict=True)))
    for number, (copies,) in enumerate(found):
        if copies is None:
            raise _error(documents, number, f"makes `repeat` null.\n{_NULL}")
        if not 0 <= copies <= MAX_REPEAT:
            detail = f"makes `repeat` {copies:g}, but it must be from 0 to {MAX_REPEAT}."
            raise _error(documents, number, detail)
    return np.array(found, np.float64).ravel()


def shown_scores(repeat: Repeat, documents: pa.RecordBatch, percentiles: Floats) -> pa.Array:
    """The value of `repeat.score` for each document, or null where it is no number."""
    if repeat.percentiles:
        return pa.array(percentiles[0])
    field = quoted(next(iter(repeat.fields), (TOKENS,)))
    found = _evaluate(f"try_cast({field} AS DOUBLE)", NUMBER, documents, may_fail=True)
    return pa.array([each[0] if type(each) is list else None for each in found], pa.float64())


def _evaluate(
    sql: str,
    form: str,
    documents: pa.RecordBatch,
    columns: dict[str, Floats] | None = None,
    *,
    may_fail: bool = False,
) -> list[Any]:
    expression, records = (
        Expression(sql, form),
        list(map(load_fields, documents["fields"].to_pylist())),
    )
    for name, column in {TOKENS: documents[TOKENS], **(columns or {})}.items():
        for fields, value in zip(records, column.tolist(), strict=True):
            fields[name] = value
    found = expression.results(list(map(expression.values_in, records)))
    for number, each in enumerate(found):
        if isinstance(each, Problem) and not may_fail:
            raise _error(documents, number, f"makes `repeat` {each.detail}")
    return found


def _error(documents: pa.RecordBatch, number: int, detail: str) -> InputError:
    (at,) = documents.select(["source", "file", "line"]).slice(number, 1).to_pylist()
    return InputError(f"{at['source']}: {at['file']}, line {at['line']} {detail}")
