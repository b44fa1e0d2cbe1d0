"""Make a comparison in `where` fail where DuckDB would give the wrong answer.

To compare values of two types, DuckDB converts one of them, so the text "0.3" equals 0. Such
rounding never reverses an order and only makes ties, so each tie is checked. DuckDB also compares
two texts letter by letter, which puts dates in order only if both are written alike, year first.
"""

import re
from functools import lru_cache
from typing import Any

from pretok_assets.recipe.where import operands_of, parse, sql_of, string_in

_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?P<time>[T ]\d.*)?")
_MONTH = re.compile(r"[12]\d{3}([-/])(0[1-9]|1[0-2])")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DIGITS_ONLY = re.compile(r"(19|20)\d\d([01]\d[0-3]\d)?")
_EXACT = "try_cast({0} AS HUGEINT) || '/' || (try_cast({0} AS DOUBLE) + 0)"
_ROUNDS = "it would round a number in order to compare it"
_NO_DATE = "it would compare dates as text, and they are not both written alike, year first"


@lru_cache(maxsize=256)
def exact_sql(expression: str, *, says_why: bool = False) -> str:
    """The expression with its comparisons guarded.

    `try` cannot catch DuckDB's `error`, so unless it `says_why`, a guard fails by a bad cast.
    """

    def failing(condition: str, reason: str) -> str:
        failure = f"error('{reason}')" if says_why else f"'{reason}'::BOOLEAN"
        return f"WHEN if({condition}, {failure}, false) THEN NULL"

    def guarded(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(guarded, node)) if isinstance(node, list) else node
        node = {key: guarded(inner) for key, inner in node.items()}
        operands, cases = operands_of(node), []
        if len(numbers := list(filter(_may_be_number, operands))) > 1:
            cases.append(failing(_is_rounded(*map(sql_of, numbers)), _ROUNDS))
        if form := _date_form(node, operands):
            values = list(map(sql_of, operands))
            are_texts = f"list_distinct({_types_of(values)}) = ['VARCHAR']"
            texts = f"[{', '.join(f'{value}::VARCHAR' for value in values)}]"
            are_alike = f"list_bool_and([regexp_full_match(t, '{form}') FOR t IN {texts}])"
            if _is_ordered(node):
                cases.append(f"WHEN {are_texts} AND list_contains({texts}, '') THEN NULL")
            cases.append(failing(f"{are_texts} AND NOT {are_alike}", _NO_DATE))
        if not cases:
            return node
        return parse(f"CASE {' '.join(cases)} ELSE {sql_of(node)} END")

    return sql_of(guarded(parse(expression)))


def _types_of(values: list[str]) -> str:
    return f"[{', '.join(f'typeof({value})' for value in values)}]"


def _may_be_number(operand: Any) -> bool:
    return (text := string_in(operand)) is None or bool(re.fullmatch(r"[-+.\d_eE\s]+", text))


def _is_rounded(first: str, *others: str) -> str:
    """SQL for whether `first` is equal to one of the others only after a conversion."""
    texts = ", ".join(f"{other}::VARCHAR" for other in others)
    exact = f"[{_EXACT.format('other')} FOR other IN [{texts}]]"
    return f"""CASE
        WHEN list_unique({_types_of([first, *others])}) = 1 THEN false
        WHEN {first} IN ({", ".join(others)}) THEN list_count({exact}) > 0
            AND NOT list_contains({exact}, {_EXACT.format(f"{first}::VARCHAR")}) END"""


def _is_ordered(comparison: Any) -> bool:
    return bool(re.search("THAN|BETWEEN", str(comparison.get("type"))))


def _date_form(comparison: Any, operands: list[Any]) -> str | None:
    """If one operand is a date in quotes, a pattern for the texts that can be compared with it."""
    is_ordered = _is_ordered(comparison)
    for text in filter(None, map(string_in, operands)):
        if not is_ordered and _ISO_DATE.match(text) is None:
            continue  # it may be a version, which is equal only to itself
        if _DIGITS_ONLY.fullmatch(text):
            return rf"[12]\d{{{len(text) - 1}}}.*"
        if (date := _DATE.fullmatch(text)) or _MONTH.fullmatch(text):
            part = rf"[{text[4] if text[4] in '/.' else '-'}]\d\d"
            time = r"\D.*"
            if date and date["time"]:  # then the separator and the time zone matter too
                time = rf"{date['time'][0]}[\d:.]*(Z|\+00(:?00)?)?"
            return rf"\d{{4}}({part}({part}({time})?)?)?" + ("" if is_ordered else r"|\D*")
    return None
