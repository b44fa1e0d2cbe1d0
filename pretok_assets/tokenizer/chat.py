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

from pretok_assets.errors import BadConversation
from pretok_assets.recipe.sandbox import Sandbox, joined
from pretok_assets.tokenizer.conversation import Conversation
from pretok_assets.tokenizer.omissions import left_out

TODAY = datetime(2024, 7, 26)
"""A fixed date, so that the text is the same every day. It is the default in Llama's templates."""


@dataclass(frozen=True)
class ChatTemplate:
    text: str
    tokens: dict[str, str]
    """What the template knows as `bos_token`, `eos_token` and so on."""
    special: tuple[str, ...]
    text_with_tools: str | None = None
    """The template for conversations with tools, if the tokenizer has a second one."""

    def compose(self, fields: dict[str, Any], max_length: int) -> tuple[str, str]:
        """A record's text, and what was said in it. Raises if any of that would be lost."""
        if not (conversation := Conversation.of(fields)).messages:
            return "", ""
        if token := self.spelled_in(vars(conversation)):
            detail = (
                f"has a message that spells the special token {token}, which would forge a turn."
            )
            raise BadConversation("special_token", detail)
        if (flat := conversation.without_parts()) != conversation:
            with suppress(Exception):  # a template that knows no parts may raise anything
                return self._whole(conversation, max_length), conversation.said()
        return self._whole(flat, max_length), flat.said()

    def _whole(self, conversation: Conversation, max_length: int) -> str:
        text = joined(self._render(conversation), max_length)
        if lost := left_out(conversation, self._attempt):
            detail = f"has text that the chat template leaves out: {lost}."
            raise BadConversation(
                "not_a_chat", f"{detail}\nUse a template that has a place for it."
            )
        return text

    def _render(self, conversation: Conversation) -> Iterator[str]:
        tools = conversation.tools or None
        given = {"messages": conversation.messages, "tools": tools, "add_generation_prompt": False}
        template = compiled((tools and self.text_with_tools) or self.text)
        return template.generate({"documents": None} | conversation.variables | self.tokens | given)

    def with_turn_marks(self, added: list[str]) -> "ChatTemplate":
        """Treat the added tokens that mark turns as special, since DeepSeek's are not declared so.

        Reasoning tags are left out, because they belong to a reply's own text.
        """
        messages = [{"role": role, "content": "Hi"} for role in ("user", "assistant") * 2]
        text = self._attempt(Conversation(messages, [], {})) or ""
        marks = (t for t in added if t[:1] in "<[" and t in text and "think" not in t)
        return replace(self, special=tuple(dict.fromkeys([*self.special, *marks])))

    def _attempt(self, conversation: Conversation) -> str | None:
        with suppress(Exception):  # a template may raise anything on input it does not expect
            return "".join(self._render(conversation))
        return None

    def spelled_in(self, value: Any) -> str | None:
        """Return a special token that occurs in any string inside the value, or None."""
        found = _any_of(self.special).search(json.dumps(value, ensure_ascii=False, default=str))
        return json.loads(f'"{found[0]}"') if found else None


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


@lru_cache(maxsize=2)
def compiled(text: str) -> Template:
    sandbox = Sandbox(_Generation, trim_blocks=True, lstrip_blocks=True)
    sandbox.filters["tojson"] = _to_json
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": TODAY.strftime}
    return sandbox.compiled(text)
