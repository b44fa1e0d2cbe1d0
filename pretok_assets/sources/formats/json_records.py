"""Turn one JSON value into a record.

msgspec parses nearly all of them. What it refuses goes to `json`, which also takes the NaN and
the lone surrogates that Python itself writes.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import EncodingFault, lacks, too_large
from pretok_assets.sources.fields import (
    MISSING,
    fields_to_read,
    find,
    is_null,
    names_in,
    text_field_of,
)
from pretok_assets.sources.model import Problem, Record, encode_text

WHOLE_BYTES = 4_000_000
"""A longer record keeps only its named fields, as numbers take 25 times their text's room."""
_decode, _decode_keys = msgspec.json.decode, msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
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
            value = _decode(data)
            text = value[text_field].encode()
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            return parse_fully(line, data)
        if len(text) > max_bytes:
            return Record(line, b"", problem=too_large(max_bytes))
        name = find(value, id_field) if id_is_nested else value.get(id_field, "")
        return Record(line, text, name if type(name) is str else _as_id(name))

    def parse_fully(line: int, data: bytes) -> Record:
        return _parse_unusual(line, data, source, max_bytes, fields)

    return parse_fully if "." in text_field or fields else parse


def _parse_unusual(
    line: int, data: bytes, source: Source, max_bytes: int, fields: list[str]
) -> Record:
    try:
        value = _load(data, [source.text_field, source.id_field, *fields])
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
    with suppress(msgspec.DecodeError):
        if len(data) <= WHOLE_BYTES:
            return _decode(data)
        data.decode()  # msgspec does not check the encoding of the fields that it skips
        return _named_only(data, named)
    # Files joined with `cat` have byte-order marks in the middle.
    return json.loads(data.decode("utf-8-sig").removesuffix("\n"))


def _named_only(data: Any, named: list[str]) -> dict[str, Any]:
    """Parse an object's named fields, and give any other as an empty text."""
    value = dict[str, Any]()
    for key, raw in _decode_keys(data).items():
        inner = [name.removeprefix(f"{key}.") for name in named if name.startswith(f"{key}.")]
        if inner and key not in named and memoryview(raw)[0] == ord("{"):
            value[key] = _named_only(raw, inner)
        else:
            value[key] = _decode(raw) if inner or key in named else ""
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
