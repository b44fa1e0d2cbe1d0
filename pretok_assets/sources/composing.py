"""Make a record's text from its fields, by the source's `template` or `chat`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

from jinja2 import UndefinedError

from pretok_assets.recipe import Source
from pretok_assets.recipe.sandbox import Absent, record_template
from pretok_assets.sources.faults import RecordFault, lacks, shown_names, too_large
from pretok_assets.sources.fields import MISSING, find, is_null, names_in
from pretok_assets.sources.model import Problem, Record, encode_text

_NULL_ITEM = Absent(hint="an item of a list is null")


class Chat(Protocol):
    def render(self, messages: list[dict[str, Any]]) -> Iterator[str]: ...
    def spelled_in(self, value: Any) -> str | None: ...
    def left_out(self, messages: list[dict[str, Any]]) -> int | None: ...


def composed(record: Record, source: Source, chat: Chat | None, max_bytes: int) -> Record:
    key, fields = "template" if source.template else "chat", record.fields or {}
    try:
        if source.template:
            template, _, names = record_template(source.template)
            values = {name: fields.get(name) for name in names}
            pieces = template.generate(_without_nulls(values, _NULL_ITEM))
        else:
            assert chat, "the tokenizer was resolved without its chat template"
            messages = _messages(record, str(source.chat), chat)
            pieces = chat.render(messages) if messages else iter(())
        text, repaired = encode_text(_joined(pieces, max_bytes))
        if len(text) <= max_bytes:
            return record._replace(text=text, repaired=repaired)
        problem = too_large(max_bytes)
    except RecordFault as fault:
        (problem,) = fault.args
    except UndefinedError as error:
        has = shown_names(record.names or names_in(fields))
        detail = f"lacks what `{key}` needs: {error} (it has: {has})."
        if source.template:
            detail += '\nFor a field that may be missing or null, write `title | default("")`.'
            detail += ' For a list with nulls, write `choices | select("defined") | list`.'
        problem = Problem("missing_field", detail)
    except Exception as error:  # a user's template can raise any exception
        problem = Problem(f"{key}_failed", f"makes `{key}` fail ({str(error)[:300]}).")
    return record._replace(problem=problem)


def _joined(pieces: Iterator[str], max_bytes: int) -> str:
    """Join the pieces, but stop as soon as the text is certain to be too large."""
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        if (size := size + len(piece)) > max_bytes:
            break
    return "".join(taken)


def _without_nulls(value: Any, in_lists: Any, but: str | None = None) -> Any:
    """Drop null keys, so that a table's null and a key missing from JSON give the same text."""
    if type(value) is dict:
        kept = (key for key in value if key == but or not is_null(value[key]))
        return {key: _without_nulls(value[key], in_lists) for key in kept}
    if type(value) is list:
        return [in_lists if is_null(item) else _without_nulls(item, in_lists) for item in value]
    return value


def _messages(record: Record, field: str, chat: Chat) -> list[dict[str, Any]]:
    messages = find(record.fields, field)
    if messages is MISSING:
        names = record.names or names_in(record.fields or {})
        raise RecordFault(Problem("missing_field", lacks("field", field, names, key="chat")))
    if isinstance(messages, str):  # a CSV cell holds them as JSON
        with suppress(ValueError):
            messages = json.loads(messages or "[]")
    if is_null(messages):
        return []
    if type(messages) is not list or not all(map(_is_message, messages)):
        detail = f'has no list of messages in "{field}": each needs a "role" and a "content".'
        raise RecordFault(Problem("not_a_chat", detail))
    messages = [_without_nulls(message, None, but="content") for message in messages]
    if (number := chat.left_out(messages)) is not None:
        which = f'number {number + 1}, with the role "{messages[number]["role"][:60]}"'
        detail = f"has a message that the chat template leaves out ({which})."
        raise RecordFault(Problem("not_a_chat", detail))
    if token := chat.spelled_in(messages):
        detail = f"has a message that spells the special token {token}, which would forge a turn."
        raise RecordFault(Problem("special_token", detail))
    return messages


def _is_message(value: Any) -> bool:
    if type(value) is not dict or not isinstance(value.get("role"), str):
        return False
    return value.get("content") is not None or bool(value.get("tool_calls"))
