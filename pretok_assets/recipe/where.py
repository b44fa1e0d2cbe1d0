"""A `where` and its like: one DuckDB expression, whose value depends on one record alone."""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache
from threading import get_ident
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb

FieldPath = tuple[str, ...]
VERDICT = "coalesce((\n{}\n)::BOOLEAN, false)"
"""The form of a `where`, which is true to keep a record. No form is null unless it fails."""
_BEYOND_THE_RECORD = {
    "SUBQUERY": "a subquery",
    "STAR": "`*`",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's number",
    "WINDOW": "a window function",
}
_TEXT_TYPE = re.compile(r'"(varchar|text|string)"', re.IGNORECASE)
_FLOAT_TYPE = re.compile(r'"(double|float[48]?)"', re.IGNORECASE)
_NULL_TEST = re.compile("_NULL$|COALESCE|DISTINCT_FROM")
# DuckDB itself refuses `random()` and its like inside TRY, but not the clock.
_CLOCK = re.compile(r"(get_)?current_\w+|local(time|timestamp)|now|today|ago|transaction_timestamp")


def sealed_connection() -> "duckdb.DuckDBPyConnection":
    """A connection that cannot open files or URLs, and has the same settings on every machine."""
    import duckdb

    connection = duckdb.connect(config={"threads": 1, "enable_external_access": False})
    for setting in ("TimeZone = 'UTC'", "Calendar = 'gregorian'", "lock_configuration = true"):
        connection.execute(f"SET {setting}")
    return connection


_connection = lru_cache(maxsize=8)(lambda thread: sealed_connection())


def evaluate(sql: str, rows: list[dict[str, Any]]) -> list[Any]:
    import duckdb
    import pyarrow as pa

    connection = _connection(get_ident())
    connection.register("record", table := pa.Table.from_pylist(rows))
    try:
        found = connection.execute(f"SELECT {sql} FROM record").fetchall()
    except duckdb.BinderException as error:
        nulls = [field.name.replace('"', '""') for field in table.schema if field.type == pa.null()]
        if not nulls or "Cannot extract field" not in str(error):
            raise
        # In `messages[1].role`, DuckDB treats an untyped null as a string, so cast it.
        casts = ", ".join(f'"{name}"::VARIANT AS "{name}"' for name in nulls)
        query = f"SELECT {sql} FROM (SELECT * REPLACE ({casts}) FROM record)"
        found = connection.execute(query).fetchall()
    finally:
        connection.unregister("record")
    return [verdict for (verdict,) in found]


def nest(row: dict[str, Any], path: FieldPath, value: Any) -> None:
    """Put a value at its path, unless a parent on that path exists and is not an object."""
    if len(path) == 1:
        row[path[0]] = value
    elif isinstance(inner := row.setdefault(path[0], {}), dict):
        nest(inner, path[1:], value)


@lru_cache(maxsize=256)
def paths_in(expression: str, form: str = VERDICT) -> tuple[FieldPath, ...]:
    """The fields that the expression names, parents first. Raises `ValueError` if it is invalid."""
    import duckdb

    paths, nulls = sorted(set(_paths(_parsed(expression), frozenset()))), dict[str, Any]()
    if not paths:
        raise ValueError("should name a field, as in `score >= 3`")
    for path in paths:
        nest(nulls, path, None)
    try:
        evaluate(f"try({form.format(expression)})", [nulls])
    except duckdb.Error as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"should be one expression over one record ({reason})") from None
    return tuple(paths)


def parse(expression: str) -> Any:
    statement, *others = _parsed(expression)["statements"]
    if others or len(selected := statement["node"].get("select_list", ())) != 1:
        raise ValueError("should be one expression over one record")
    return selected[0]


def sql_of(node: Any) -> str:
    """The reverse of `parse`, in brackets."""
    tree = deepcopy(_parsed("NULL"))
    tree["statements"][0]["node"]["select_list"] = [node]
    query = "SELECT json_deserialize_sql(?)"
    ((sql,),) = _connection(get_ident()).execute(query, [json.dumps(tree)]).fetchall()
    return f"({sql.removeprefix('SELECT ')})"


@lru_cache(maxsize=256)
def _parsed(expression: str) -> Any:
    query = "SELECT json_serialize_sql(?)"
    ((parsed,),) = _connection(get_ident()).execute(query, [f"SELECT {expression}\n"]).fetchall()
    try:
        tree = json.loads(parsed)
    except RecursionError:
        raise ValueError("should be less deeply nested") from None
    if tree["error"]:
        raise ValueError(f"should be a DuckDB expression ({tree['error_message']})")
    return tree


def operands_of(node: dict[str, Any]) -> list[dict[str, Any]]:
    """What this node compares, if it is a comparison."""
    if node.get("function_name") == "nullif":
        return [argument["expression"] for argument in node["arguments"]]
    if not str(node.get("type")).startswith("COMPARE"):
        return []
    return [child for child in node.get("children") or node.values() if isinstance(child, dict)]


def string_in(node: dict[str, Any]) -> str | None:
    literal = node.get("literal", {})
    return literal["text"] if literal.get("kind") == "STRING" else None


@lru_cache(maxsize=256)
def paths_required(expression: str) -> tuple[FieldPath, ...]:
    """The fields that the expression names, without those for which it foresees a null."""
    tests = (n for n in _nodes(_parsed(expression)) if _NULL_TEST.search(str(n.get("type"))))
    optional = {path for node in tests for path in _paths(node, frozenset())}
    return tuple(p for p in paths_in(expression) if not any(p[: len(o)] == o for o in optional))


def paths_of_texts(expression: str) -> set[FieldPath]:
    """The fields that the expression compares with a string, concatenates, or casts to text."""
    found = set[FieldPath]()
    for node in _nodes(_parsed(expression)):
        if any(string_in(operand) is not None for operand in operands_of(node)):
            found.update(map(_own_path, operands_of(node)))
        elif node.get("function_name") in ("||", "concat", "concat_ws"):
            found.update(_own_path(argument["expression"]) for argument in node["arguments"])
        elif _casts_to(_TEXT_TYPE, node):
            found.add(_own_path(node["child"]))
    return found


def paths_converted(expression: str) -> set[FieldPath]:
    """The fields that are cast to a type other than text, or appear inside a cast to a float."""
    found = set[FieldPath]()
    for node in _nodes(_parsed(expression)):
        if _casts_to(_FLOAT_TYPE, node):
            found.update(_paths(node["child"], frozenset()))
        elif node.get("type") == "OPERATOR_CAST" and not _casts_to(_TEXT_TYPE, node):
            found.add(_own_path(node["child"]))
    return found


def _casts_to(kind: re.Pattern[str], node: dict[str, Any]) -> bool:
    is_cast = node.get("type") == "OPERATOR_CAST"
    return is_cast and bool(kind.search(json.dumps(node | {"child": None})))


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        if isinstance(node := pending.pop(), dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def _paths(node: Any, parameters: frozenset[str]) -> Iterator[FieldPath]:
    """The fields named below this node. `parameters` of enclosing lambdas are not fields."""
    if isinstance(node, dict):
        if refused := _refusal(node):
            raise ValueError(f"should depend on the record alone, and so cannot hold {refused}")
        if node.get("syntax_type") == "LAMBDA_KEYWORD":
            parameters |= {name for name, *_ in _paths(node["lhs"], frozenset())}
        if (path := _own_path(node)) and path[0] not in parameters:
            yield path
        if path and node["class"] != "FUNCTION":
            return
    for child in node.values() if isinstance(node, dict) else node if type(node) is list else ():
        yield from _paths(child, parameters)


def _refusal(node: dict[str, Any]) -> str | None:
    name = (node.get("function_name") or ".".join(node.get("column_names", []))).lower()
    if "function_name" in node:
        is_clock = _CLOCK.fullmatch(name) or (name == "age" and len(node["arguments"]) == 1)
    else:
        is_clock = re.fullmatch(r"(current_|local)(date|time|timestamp)", name)
    return f"`{name}`" if is_clock else _BEYOND_THE_RECORD.get(node.get("class", ""))


def _own_path(node: dict[str, Any]) -> FieldPath:
    """The field that this node names as `a.b`, `a['b']` or `a.b.lower()`, or else `()`."""
    match node:
        case {"class": "COLUMN_REF", "column_names": names}:
            return tuple(names)
        case {"class": "FUNCTION", "qualified_name": {"path": [*names, _]}} if names != ["main"]:
            return tuple(names)
        case {"type": "ARRAY_EXTRACT", "children": [of, {"literal": {"kind": "STRING"} as key}]}:
            if of["class"] != "FUNCTION" and (outer := _own_path(of)):
                return (*outer, key["text"])
    return ()
