"""Access to a record's fields, for the settings that need more than its text field."""

import json
from decimal import Decimal
from itertools import chain
from typing import Any

from pretok_assets.recipe import Source
from pretok_assets.recipe.repeat import repeat_of
from pretok_assets.recipe.sandbox import record_template
from pretok_assets.recipe.source import steps_of
from pretok_assets.recipe.where import paths_in
from pretok_assets.sources.model import Record, encode_text

_ITEM_BYTES = 8
MISSING = object()


class Cell(str):
    """A field of a format that has no types, so it may stand for a number or a null."""

    __slots__ = ()


def text_field_of(source: Source) -> str | None:
    """The field from which a format takes the text, or None if the last step makes the text."""
    return None if source.template or source.chat or source.reads_every_field else source.text_field


def fields_in(where: str) -> list[str]:
    return [".".join(path) for path in paths_in(where)]


def fields_of_repeat(source: Source) -> list[str]:
    paths = repeat_of(source.repeat).fields if isinstance(source.repeat, str) else ()
    return [".".join(path) for path in paths]


def named_by_template(source: Source) -> list[str]:
    """The fields that `template` or `chat` requires."""
    if source.template:
        return list(record_template(source.template).fields)
    return [source.chat] if source.chat else []


def fields_of_text(source: Source) -> list[str]:
    """Every field that the text may be made from."""
    if source.template:
        return list(record_template(source.template).names)
    return list(chat_fields(source.chat).values()) if source.chat else [source.text_field]


def named_fields(source: Source) -> list[str]:
    """The fields that the source's expressions and its `template` or `chat` require."""
    filtered = (name for step in steps_of(source) if step.where for name in fields_in(step.where))
    return list(dict.fromkeys([*named_by_template(source), *filtered, *fields_of_repeat(source)]))


def fields_to_read(source: Source) -> list[str]:
    of_text = fields_of_text(source) if text_field_of(source) is None else ()
    return list(dict.fromkeys([*named_fields(source), *of_text]))


def chat_fields(field: str) -> dict[str, str]:
    """The fields of a conversation: its messages, and those that may stand beside them."""
    parent = field[: field.rfind(".") + 1]
    beside = ("system", "system_prompt", "tools", "functions", "chat_template_kwargs")
    return {"messages": field} | {name: parent + name for name in beside}


def find(value: Any, field: str) -> Any:
    """Look up a field. `a.b` is the key of that name if there is one, or else `b` inside `a`."""
    if field in value:
        return value[field]
    for key in field.split("."):
        if value is None:
            break
        value = value.get(key, MISSING) if isinstance(value, dict) else MISSING
    return value


def has(value: Any, field: str) -> bool:
    """Whether a field is present. Unlike in `find`, a null parent has no fields."""
    if isinstance(value, dict) and field not in value and "." in field:
        outer, _, inner = field.partition(".")
        return has(value.get(outer), inner)
    return isinstance(value, dict) and field in value


def names_in(value: dict[str, Any]) -> list[str]:
    names = []
    for key, inner in value.items():
        names += [f"{key}.{name}" for name in inner] if inner and type(inner) is dict else [key]
    return names


def is_null(value: Any) -> bool:
    """Whether a value is null or missing. NaN counts too, since pandas writes it for null."""
    return value is None or value is MISSING or (type(value) is float and value != value)


def as_id(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if value is None or value is MISSING:
        return ""
    is_text = isinstance(value, str)
    return encode_text(value)[0].decode() if is_text else json.dumps(value, default=str)


def size_of(record: Record) -> int:
    """About how many bytes a record holds."""
    return record.size or len(record.text) + size_of_value(record.fields)


def size_of_value(value: Any) -> int:
    if isinstance(value, dict | list):
        inner = chain(value, value.values()) if isinstance(value, dict) else value
        return _ITEM_BYTES + sum(map(size_of_value, inner))
    return _ITEM_BYTES + (len(value) if isinstance(value, str | bytes) else 0)


def save_fields(fields: dict[str, Any], names: list[str]) -> str:
    """Write some fields as JSON, in which a date becomes text."""
    found = {name: value for name in names if not is_null(value := find(fields, name))}
    return _as_json([found, [name for name, value in found.items() if type(value) is Cell]])


def load_fields(saved: str | None) -> dict[str, Any]:
    fields, cells = _from_json(saved)[0] if saved else ({}, ())
    return fields | {name: Cell(fields[name]) for name in cells} if cells else fields


_from_json = json.JSONDecoder().raw_decode
_as_json = json.JSONEncoder(default=lambda v: float(v) if type(v) is Decimal else str(v)).encode
