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
from pretok_assets.sources.composing import with_text
from pretok_assets.sources.faults import EncodingFault, kind_of, too_large
from pretok_assets.sources.fields import as_id, fields_to_read, find, text_field_of
from pretok_assets.sources.model import Problem, Record, encode_text

WHOLE_BYTES = 4_000_000
"""A longer record keeps only its named fields, as numbers take 25 times their text's room."""
_decode, _decode_keys = msgspec.json.decode, msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_SPANS_LINES = "For an array of records, or indented JSON, set `format: json` on this source."


def value_limit(max_bytes: int) -> int:
    """The most JSON to hold for one document, allowing for escapes and for other fields."""
    return 3 * max_bytes + 1_000_000


def parser(source: Source, max_bytes: int) -> Callable[[int, bytes], Record]:
    text_field, id_field = source.text_field, source.id_field
    id_is_nested, fields = "." in id_field, fields_to_read(source)
    named = None if source.reads_every_field else [text_field, id_field, *fields]
    has_text = text_field_of(source) is not None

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
        return Record(line, text, name if type(name) is str else as_id(name))

    def parse_fully(line: int, data: bytes) -> Record:
        record = _parse_unusual(line, data, source, named)
        if record.fields is not None and has_text:
            record = with_text(record, text_field, max_bytes)
        return record if fields else record._replace(fields=None)

    return parse_fully if "." in text_field or fields else parse


def _parse_unusual(line: int, data: bytes, source: Source, named: list[str] | None) -> Record:
    try:
        value, repaired = _load(data, named)
        if isinstance(value, dict):
            name = as_id(find(value, source.id_field))
            return Record(line, b"", name, repaired=repaired, fields=value, size=len(data))
        detail = f'is {kind_of(value)}, not an object with the field "{source.text_field}".'
        detail += f"\n{_SPANS_LINES}" if line == 1 and isinstance(value, list) else ""
        problem = Problem("not_an_object", detail)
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


def _load(data: bytes, named: list[str] | None) -> tuple[Any, bool]:
    """Parse at least the named fields, or else all. Only in that case are lone surrogates mended
    here, and the second value says whether any was."""
    with suppress(msgspec.DecodeError):
        if len(data) <= WHOLE_BYTES or named is None:
            return _decode(data), False
        data.decode()  # msgspec does not check the encoding of the fields that it skips
        return _named_only(data, named), False
    # Files joined with `cat` have byte-order marks in the middle.
    value = json.loads(data.decode("utf-8-sig").removesuffix("\n"))
    if named:
        return value, False
    mended, repaired = encode_text(json.dumps(value, ensure_ascii=False))
    return json.loads(mended), repaired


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
