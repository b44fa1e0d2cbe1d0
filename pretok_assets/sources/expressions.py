"""Evaluate a `where` or a `repeat` on a batch of records, in DuckDB.

JSON and CSV do not declare their fields' types. If types were inferred from a batch, one record
could change the verdict on another. So records are evaluated in groups that have the same types.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice, product
from typing import Any

import duckdb
import pyarrow as pa

from pretok_assets.recipe.comparisons import exact_sql
from pretok_assets.recipe.where import (
    VERDICT,
    evaluate,
    nest,
    paths_converted,
    paths_in,
    paths_of_texts,
)
from pretok_assets.sources.fields import Cell, find, is_null
from pretok_assets.sources.model import Problem

Values = tuple[Any, ...]
_NUMBER = re.compile(r"\s*[-+]?(?:(?P<whole>\d{1,999})|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_NAN, _NO_NUMBER = ("nan", "NaN"), pa.nulls(1, pa.int64())[0]
"""Read as a number, a "nan" cell is null, because DuckDB ranks NaN above every number. It may also
be read as text, since `nan` is a language code."""
_MAX_READINGS = 64
_UNTYPABLE = (pa.ArrowException, UnicodeError)


class Expression:
    def __init__(self, expression: str, form: str = VERDICT) -> None:
        self._expression, self._form, self._paths = expression, form, paths_in(expression, form)
        self._names = [".".join(path) for path in self._paths]
        self._texts = {".".join(path) for path in paths_of_texts(expression)}
        self._converted = {".".join(path) for path in paths_converted(expression)}

    def values_in(self, fields: dict[str, Any]) -> Values:
        return tuple(self._value(name, _plain(find(fields, name))) for name in self._names)

    def _value(self, name: str, value: Any) -> Any:
        if type(value) is not Cell:
            return value
        if value in _NAN and name in self._converted:
            return None
        return str(value) if name in self._texts else value

    def results(self, records: Sequence[Values]) -> list[Any]:
        """Each record's value, or a `Problem` whose detail continues "line 12 makes it ..."."""
        groups = defaultdict(list)
        for number, values in enumerate(records):
            groups[tuple(map(_type_of, values))].append(number)
        found: dict[int, Any] = {}
        for numbers in groups.values():
            for as_text in _readings(records[numbers[0]]):
                rows = [self._row(records[number], as_text) for number in numbers]
                judged = zip(numbers, self._judge(rows), strict=True)
                found |= {number: verdict for number, verdict in judged if verdict is not None}
                if not (numbers := [number for number in numbers if number not in found]):
                    break
            else:
                found |= dict.fromkeys(numbers, self._explain(records[numbers[0]]))
        return [found[number] for number in range(len(records))]

    def _row(self, values: Values, as_text: Sequence[bool]) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for path, value, is_text in zip(self._paths, values, as_text, strict=True):
            nest(row, path, value if is_text or type(value) is not Cell else _number(value))
        return row

    def _judge(self, rows: list[dict[str, Any]]) -> list[Any]:
        try:
            return evaluate(f"try({self._form.format(exact_sql(self._expression))})", rows)
        except (MemoryError, duckdb.OutOfMemoryException):
            raise MemoryError from None
        except duckdb.Error:  # the expression is not valid for these types
            return [None] * len(rows)
        except _UNTYPABLE:
            return [v for row in rows for v in self._judge([row])] if rows[1:] else [None]

    def _explain(self, values: Values) -> Problem:
        reason = "it gives no value"
        try:
            row = self._row(values, next(_readings(values)))
            evaluate(self._form.format(exact_sql(self._expression, says_why=True)), [row])
        except (duckdb.Error, *_UNTYPABLE) as error:
            reason = str(error).splitlines()[0][:300].rstrip(".")
        return Problem(
            "failed",
            f"fail ({reason}).\n"
            "Convert the field, as in `try_cast(score AS DOUBLE)`, `date::TIMESTAMPTZ` "
            "or `strptime(date, '%d/%m/%Y')`.",
        )


def _readings(values: Values) -> Iterator[tuple[bool, ...]]:
    """Yield each choice of which cells to read as text, trying numbers as numbers first."""
    choices = (
        (False, True) if type(v) is Cell and _number(v) is not v else (True,) for v in values
    )
    return islice(product(*choices), _MAX_READINGS)


def _number(cell: str) -> Any:
    if cell in _NAN:
        return _NO_NUMBER
    found = _NUMBER.fullmatch(cell)
    return cell if not found else _plain(int(cell)) if found["whole"] else float(cell)


def _plain(value: Any, is_item: bool = False) -> Any:
    """Convert a value to one that Arrow can hold. The items of a list must share a type."""
    if is_null(value) or (type(value) is Cell and not value):
        return None
    if type(value) is dict:
        return {key: _plain(inner, is_item) for key, inner in value.items()} or None
    if type(value) is list:
        return [_plain(item, is_item=True) for item in value]
    if type(value) is not int or abs(value) < 2**63:
        return value
    if 0 < value < 2**64 and not is_item:
        return pa.scalar(value, pa.uint64())
    return Decimal(value) if abs(value) < 10**38 else str(value)


def _type_of(value: Any) -> object:
    if type(value) is dict:
        return tuple((key, _type_of(inner)) for key, inner in value.items())
    if type(value) is list:
        return frozenset(map(_type_of, value))
    if type(value) is Decimal:  # Arrow gives a column the precision and scale of its widest value
        return value.adjusted(), value.as_tuple().exponent
    if type(value) is Cell:
        return Cell, Cell if (number := _number(value)) is value else _type_of(number)
    return type(value)
