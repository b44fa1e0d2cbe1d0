"""Turn a list of messages into the text that `apply_chat_template` gives, without transformers."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from pretok_assets.recipe.sandbox import Sandbox

TODAY = datetime(2024, 7, 26)
"""The same text must come out on every day. Llama's templates fall back on this date."""
_PROBE = "Qzqzq"


@dataclass(frozen=True)
class ChatTemplate:
    text: str
    tokens: dict[str, str]
    """What the template knows as `bos_token`, `eos_token` and so on."""
    special: tuple[str, ...]

    def render(self, messages: list[dict[str, Any]]) -> Iterator[str]:
        empty = {"tools": None, "documents": None, "add_generation_prompt": False}
        return compiled(self.text).generate(messages=messages, **empty, **self.tokens)

    def ignores(self, role: str) -> bool:
        return _ignores(self.text, tuple(self.tokens.items()), role)

    def with_turn_marks(self, added: list[str]) -> "ChatTemplate":
        """DeepSeek's tokens for a turn are not marked special. Reasoning is a reply's own text."""
        text = self.attempt(["user", "assistant"] * 2) or ""
        marks = (t for t in added if t[:1] in "<[" and t in text and "think" not in t)
        return replace(self, special=tuple(dict.fromkeys([*self.special, *marks])))

    def attempt(self, roles: list[str], probed: str = "") -> str | None:
        with suppress(Exception):  # a template may raise anything at what it does not expect
            messages = [{"role": r, "content": _PROBE if r == probed else "Hi"} for r in roles]
            return "".join(self.render(messages))
        return None

    def spelled_in(self, value: Any) -> str | None:
        """A special token that is in any string of the value."""
        found = _any_of(self.special).search(json.dumps(value, ensure_ascii=False, default=str))
        return json.loads(f'"{found[0]}"') if found else None


@lru_cache(maxsize=256)
def _ignores(text: str, tokens: tuple[tuple[str, str], ...], role: str) -> bool:
    """A role may count only with others around it, so it is tried in each usual place."""
    template = ChatTemplate(text, dict(tokens), ())
    places = [role], [role, "user"], ["user", role], [role, "user", "assistant"]
    attempts = (template.attempt(roles, role) for roles in (*places, ["user", "assistant", role]))
    texts = [text for text in attempts if text is not None]
    return bool(texts) and not any(_PROBE in text for text in texts)


@lru_cache(maxsize=1)
def _any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    """As JSON spells them."""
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
