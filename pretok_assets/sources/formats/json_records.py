"""Turn one JSON value into a record.

orjson parses nearly all of them. `json` takes the rest: the NaN and the lone surrogates that Python
itself writes, and the integers beyond 64 bits, which orjson would round.
"""

import codecs
import json
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FIELDS, VALUE_BYTES, EncodingFault, lacks, too_large
from pretok_assets.sources.fields import (
    MISSING,
    fields_to_read,
    find,
    is_null,
    names_in,
    text_field_of,
)
from pretok_assets.sources.formats.json_pruning import WINDOW_BYTES, Pruner
from pretok_assets.sources.model import Problem, Record, encode_text

WHOLE_BYTES = 4_000_000
"""A longer record keeps only its named fields. A shorter one cannot exceed the `FIELDS` limit."""
_SPANS_LINES = "For an array of records, or indented JSON, set `format: json` on this source."
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}


def value_limit(max_bytes: int) -> int:
    """The most JSON to hold for one document, allowing for escapes and for other fields."""
    return 3 * max_bytes + 1_000_000


def parser(source: Source, max_bytes: int) -> Callable[[int, bytes], Record]:
    text_field, id_field = source.text_field, source.id_field
    id_is_nested, fields = "." in id_field, fields_to_read(source)

    def parse(line: int, data: bytes) -> Record:
        if len(data) > WHOLE_BYTES:
            return parse_fully(line, data)
        try:
            value = orjson.loads(data)
            text = value[text_field].encode()
        except (orjson.JSONDecodeError, LookupError, TypeError, AttributeError):
            return parse_fully(line, data)
        if len(text) > max_bytes:
            return Record(line, b"", problem=too_large(max_bytes))
        name = find(value, id_field) if id_is_nested else value.get(id_field, "")
        if type(name) is str:
            return Record(line, text, name)
        return (
            parse_fully(line, data) if _may_be_rounded(name) else Record(line, text, _as_id(name))
        )

    def parse_fully(line: int, data: bytes) -> Record:
        return _parse_unusual(line, data, source, max_bytes, fields)

    return parse_fully if "." in text_field or fields else parse


def _parse_unusual(
    line: int, data: bytes, source: Source, max_bytes: int, fields: list[str]
) -> Record:
    try:
        named = [source.id_field, *fields]
        is_small = len(data) <= WHOLE_BYTES
        value = _load(data, named) if is_small else _prune(line, data, source.text_field, named)
        record = _record(line, value, source, max_bytes)
        return record._replace(fields=value) if fields and type(value) is dict else record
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


def _load(data: bytes, named: list[str]) -> Any:
    with suppress(orjson.JSONDecodeError):
        value = orjson.loads(data)
        if type(value) is not dict or not any(_may_be_rounded(find(value, n)) for n in named):
            return value
    # Files joined with `cat` have byte-order marks in the middle.
    return json.loads(data.decode("utf-8-sig").removesuffix("\n"))


def _may_be_rounded(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_may_be_rounded, value.values() if isinstance(value, dict) else value))
    return type(value) is float and abs(value) >= 2**63


def _prune(line: int, data: bytes, text_field: str, named: list[str]) -> Any:
    """Parse only the wanted fields of a large record."""
    windows = (data[at : at + WINDOW_BYTES] for at in range(0, len(data), WINDOW_BYTES))
    # Decode it all first, so that invalid UTF-8 is reported ahead of invalid JSON.
    deque(codecs.iterdecode(windows, "utf-8"), maxlen=0)
    pruner = Pruner(data, FIELDS.in_bytes() // VALUE_BYTES)
    pruner.at = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    try:
        value = pruner.record({text_field: False} | dict.fromkeys(named, True))
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise ValueError(f"{cause}: at or after byte {pruner.at + 1}") from None
    FIELDS.require(pruner.values * VALUE_BYTES, f"line {line} has fields that take")
    return value


def _record(line: int, value: Any, source: Source, max_bytes: int) -> Record:
    if not isinstance(value, dict):
        detail = f'is {_kind(value)}, not an object with the field "{source.text_field}".'
        detail += f"\n{_SPANS_LINES}" if line == 1 and isinstance(value, list) else ""
        return Record(line, b"", problem=Problem("not_an_object", detail))
    text, name = find(value, source.text_field), _as_id(find(value, source.id_field))
    if text_field_of(source) is None or (text is not MISSING and is_null(text)):
        return Record(line, b"", name)
    if text is MISSING:
        problem = Problem("missing_field", lacks("field", source.text_field, names_in(value)))
    elif not isinstance(text, str):
        problem = Problem(
            "not_text",
            f'has {_kind(text)} in the field "{source.text_field}", not a string.\n'
            "Set `text_field` on this source to a field that holds one document's text.",
        )
    else:
        data, repaired = encode_text(text)
        if len(data) <= max_bytes:
            return Record(line, data, name, repaired=repaired)
        problem = too_large(max_bytes)
    return Record(line, b"", name, problem)


def _as_id(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if value is None or value is MISSING:
        return ""
    return encode_text(value)[0].decode() if isinstance(value, str) else json.dumps(value)


def _kind(value: Any) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a number")
