"""Turn a list of messages into the text that `apply_chat_template` gives, without transformers."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from pretok_assets.recipe.sandbox import Sandbox

TODAY = datetime(2024, 7, 26)
"""A fixed date, so that the text is the same every day. It is the default in Llama's templates."""
_MARK = "Qzqzq{}q"
_OF_A_PART = {"type", "image", "video", "audio"}
"""The keys that mark a content part. An object without them is data, such as a tool's result."""


@dataclass(frozen=True)
class ChatTemplate:
    text: str
    tokens: dict[str, str]
    """What the template knows as `bos_token`, `eos_token` and so on."""
    special: tuple[str, ...]

    def render(self, messages: list[dict[str, Any]]) -> Iterator[str]:
        empty = {"tools": None, "documents": None, "add_generation_prompt": False}
        return compiled(self.text).generate(messages=messages, **empty, **self.tokens)

    def left_out(self, messages: list[dict[str, Any]]) -> int | None:
        """Return the index of the first message whose text the template omits, if any.

        That can depend on the message's position and on the others, so the whole conversation is
        rendered, with a unique mark in place of each text.
        """
        owners: list[int] = []

        def mark(owner: int) -> str:
            owners.append(owner)
            return _MARK.format(len(owners) - 1)

        marked = [_marked(message, partial(mark, n)) for n, message in enumerate(messages)]
        if (text := self._attempt(marked)) is None:
            return None
        shown = set(map(int, re.findall(_MARK.format(r"(\d+)"), text)))
        return next((owner for n, owner in enumerate(owners) if n not in shown), None)

    def with_turn_marks(self, added: list[str]) -> "ChatTemplate":
        """Treat the added tokens that mark turns as special, since DeepSeek's are not declared so.

        Reasoning tags are left out, because they belong to a reply's own text.
        """
        messages = [{"role": role, "content": "Hi"} for role in ("user", "assistant") * 2]
        text = self._attempt(messages) or ""
        marks = (t for t in added if t[:1] in "<[" and t in text and "think" not in t)
        return replace(self, special=tuple(dict.fromkeys([*self.special, *marks])))

    def _attempt(self, messages: list[dict[str, Any]]) -> str | None:
        with suppress(Exception):  # a template may raise anything on input it does not expect
            return "".join(self.render(messages))
        return None

    def spelled_in(self, value: Any) -> str | None:
        """Return a special token that occurs in any string inside the value, or None."""
        found = _any_of(self.special).search(json.dumps(value, ensure_ascii=False, default=str))
        return json.loads(f'"{found[0]}"') if found else None


def _marked(message: dict[str, Any], mark: Callable[[], str]) -> dict[str, Any]:
    """Replace a message's texts with marks.

    If it has tool calls, mark their names instead, since many templates then omit the text.
    """

    def marked(value: Any, *keys: str) -> Any:
        match value:
            case dict():
                keys = keys or (("text", "content") if _OF_A_PART & value.keys() else tuple(value))
                return value | {key: marked(value[key]) for key in keys if key in value}
            case list():
                return [marked(item) for item in value]
        return value if value is None or not str(value).strip() else mark()

    def named(call: Any) -> Any:
        if type(call) is dict and "function" in call:
            return call | {"function": named(call["function"])}
        return marked(call, "name")

    if type(calls := message.get("tool_calls")) is list and calls:
        return message | {"tool_calls": list(map(named, calls))}
    return dict(marked(message, "content"))


@lru_cache(maxsize=1)
def _any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    """A pattern that matches any of the tokens as they are spelled in JSON."""
    spelled = (json.dumps(token, ensure_ascii=False)[1:-1] for token in tokens)
    return re.compile("|".join(map(re.escape, spelled)) or "(?!)")


class _Generation(Extension):
    """`{% generation %}` marks a reply for a loss mask, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, *, indent: Any = None, **more: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **more)


@lru_cache(maxsize=1)
def compiled(text: str) -> Template:
    sandbox = Sandbox(_Generation, trim_blocks=True, lstrip_blocks=True)
    sandbox.filters["tojson"] = _to_json
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": TODAY.strftime}
    return sandbox.from_string(text)
