"""Turn one JSON value into a record.

orjson parses nearly all of them. What it refuses goes to `json`, which also takes the NaN and
the lone surrogates that Python itself writes.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import orjson

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import EncodingFault, lacks, too_large
from pretok_assets.sources.model import Problem, Record

_MISSING = object()
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPANS_LINES = "For an array of records, or indented JSON, set `format: json` on this source."
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}


def value_limit(max_bytes: int) -> int:
    """The most JSON to hold for one document: escapes can triple a text, and it has neighbours."""
    return 3 * max_bytes + 1_000_000


def parser(source: Source, max_bytes: int) -> Callable[[int, bytes], Record]:
    text_field, id_field = source.text_field, source.id_field
    id_is_nested = "." in id_field

    def parse(line: int, data: bytes) -> Record:
        try:
            value = orjson.loads(data)
            text = value[text_field].encode()
        except (orjson.JSONDecodeError, LookupError, TypeError, AttributeError):
            return _parse_unusual(line, data, source, max_bytes)
        if len(text) > max_bytes:
            return Record(line, b"", problem=too_large(max_bytes))
        name = _find(value, id_field) if id_is_nested else value.get(id_field, "")
        return Record(line, text, name if type(name) is str else _as_id(name))

    def parse_nested(line: int, data: bytes) -> Record:
        return _parse_unusual(line, data, source, max_bytes)

    return parse_nested if "." in text_field else parse


def _parse_unusual(line: int, data: bytes, source: Source, max_bytes: int) -> Record:
    try:
        return _record(line, _load(data), source, max_bytes)
    except UnicodeDecodeError:
        raise EncodingFault(source.encoding, line) from None
    except RecursionError:
        problem = Problem("too_deep", "is nested too deeply to read.")
    except ValueError as error:
        cause = (
            f"{error.msg}: column {error.colno}" if type(error) is json.JSONDecodeError else error
        )
        problem = Problem("invalid_json", f"is not valid JSON ({cause}).")
        if data.strip() in (b"[", b"{"):
            problem = problem._replace(detail=f"{problem.detail}\n{_SPANS_LINES}")
    return Record(line, b"", problem=problem)


def _load(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # Files joined with `cat` have byte-order marks in the middle.
        return json.loads(data.decode("utf-8-sig").removesuffix("\n"))


def _record(line: int, value: Any, source: Source, max_bytes: int) -> Record:
    if not isinstance(value, dict):
        detail = f'is {_kind(value)}, not an object with the field "{source.text_field}".'
        detail += f"\n{_SPANS_LINES}" if line == 1 and isinstance(value, list) else ""
        return Record(line, b"", problem=Problem("not_an_object", detail))
    text, name = _find(value, source.text_field), _as_id(_find(value, source.id_field))
    if text is None or (isinstance(text, float) and math.isnan(text)):
        return Record(line, b"", name)
    if text is _MISSING:
        problem = Problem("missing_field", lacks("field", source.text_field, _fields(value)))
    elif not isinstance(text, str):
        problem = Problem(
            "not_text",
            f'has {_kind(text)} in the field "{source.text_field}", not a string.\n'
            "Set `text_field` on this source to a field that holds one document's text.",
        )
    else:
        data, repaired = _encode(text)
        if len(data) <= max_bytes:
            return Record(line, data, name, repaired=repaired)
        problem = too_large(max_bytes)
    return Record(line, b"", name, problem)


def _find(value: Any, field: str) -> Any:
    """`a.b` is the key of that name if there is one, and otherwise `b` inside `a`."""
    if field in value:
        return value[field]
    for key in field.split("."):
        if value is None:
            break
        value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
    return value


def _fields(value: dict[str, Any]) -> list[str]:
    names = []
    for key, inner in value.items():
        names += [f"{key}.{name}" for name in inner] if inner and type(inner) is dict else [key]
    return names


def _encode(text: str) -> tuple[bytes, bool]:
    try:
        return text.encode(), False
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode(), True


def _as_id(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if value is None or value is _MISSING:
        return ""
    return _encode(value)[0].decode() if isinstance(value, str) else json.dumps(value)


def _kind(value: Any) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a number")
