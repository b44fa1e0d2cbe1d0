"""Access to a record's fields, for the settings that need more than its text field."""

from typing import Any

from pretok_assets.recipe import Source
from pretok_assets.recipe.sandbox import record_template
from pretok_assets.recipe.where import paths_in

MISSING = object()


class Cell(str):
    """A field of a format that has no types, so it may stand for a number or a null."""

    __slots__ = ()


def text_field_of(source: Source) -> str | None:
    """The source's text field, or None if `template` or `chat` composes the text."""
    return None if source.template or source.chat else source.text_field


def named_fields(source: Source) -> list[str]:
    """The fields that `where`, `template` and `chat` require."""
    named = [".".join(path) for path in paths_in(source.where)] if source.where else []
    named += record_template(source.template).fields if source.template else []
    return list(dict.fromkeys([source.chat, *named] if source.chat else named))


def fields_to_read(source: Source) -> list[str]:
    helpers = record_template(source.template).names if source.template else ()
    beside = chat_fields(source.chat).values() if source.chat else ()
    return list(dict.fromkeys([*named_fields(source), *helpers, *beside]))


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
