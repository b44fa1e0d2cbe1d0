"""Turn a list of messages into the text that `apply_chat_template` gives, without transformers."""

import json
import pickle
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from pretok_assets.errors import BadRecord
from pretok_assets.recipe.sandbox import Composed, Sandbox, joined
from pretok_assets.tokenizer.conversation import Conversation, Message
from pretok_assets.tokenizer.outline import outline_of
from pretok_assets.tokenizer.turns import Delimiters, any_of, excerpts_of, no_turn, tags_among

TODAY = datetime(2024, 7, 26)
"""A fixed date, so that the text is the same every day. It is the default in Llama's templates."""
_SMALL_BYTES = 10_000
_PARAMETERS = {"type": "object", "properties": {}, "required": []}
_ANY_TOOLS = [
    {"type": "function", "function": {"name": "a", "description": "a", "parameters": _PARAMETERS}}
]


@dataclass(frozen=True)
class ChatTemplate:
    text: str
    tokens: dict[str, str] = field(hash=False)
    """What the template knows as `bos_token`, `eos_token` and so on."""
    special: tuple[str, ...]
    text_with_tools: str | None = None
    """The template for conversations with tools, if the tokenizer has a second one."""
    masks: bool = False
    """Whether to find the replies, for a source with `loss: assistant`."""

    def compose(self, fields: dict[str, Any], max_length: int) -> Composed:
        """Raises if any of what was said would be lost."""
        if not (conversation := Conversation.of(fields)).messages:
            return Composed("")
        if token := self.spelled_in(vars(conversation)):
            detail = (
                f"has a message that spells the special token {token}, which would forge a turn."
            )
            raise BadRecord("special_token", detail)
        if (flat := conversation.without_parts()) != conversation:
            with suppress(Exception):  # a template that knows no parts may raise anything
                return self._whole(conversation, max_length)
        return self._whole(flat, max_length)

    def _whole(self, conversation: Conversation, max_length: int) -> Composed:
        loss_at: list[int] = []
        pieces = self._render(conversation)
        text = joined(_noting_generated(pieces, loss_at) if self.masks else pieces, max_length)
        if (outline := outline_of(conversation, self._recalled)).left_out:
            detail = f"has text that the chat template leaves out: {outline.left_out}."
            raise BadRecord("not_a_chat", f"{detail}\nUse a template that has a place for it.")
        if not self.masks or len(text) > max_length:
            return Composed(text, conversation.said())
        excerpts = None
        if not compiled(self._text_for(conversation)).has_marks:
            settings = json.dumps([conversation.variables, conversation.tools and _ANY_TOOLS])
            delimiters = _delimiters(self, settings)
            loss_at = list(delimiters.replies_in(text, outline, conversation.messages))
            excerpts = excerpts_of(conversation)
        elif any(message.get("weight") == 0 for message in conversation.messages):
            raise no_turn("it has `weight: 0`, which a template's own marks do not follow")
        if not loss_at:
            raise no_turn("it has no reply to train on")
        return Composed(text, conversation.said(), loss_at=loss_at, excerpts=excerpts)

    def _text_for(self, conversation: Conversation) -> str:
        return (conversation.tools and self.text_with_tools) or self.text

    def _render(self, conversation: Conversation, prompts: bool = False) -> Iterator[str]:
        tools = conversation.tools or None
        given = {
            "messages": conversation.messages,
            "tools": tools,
            "add_generation_prompt": prompts,
        }
        template = compiled(self._text_for(conversation)).template
        return template.generate({"documents": None} | conversation.variables | self.tokens | given)

    def with_turn_marks(self, added: list[str]) -> "ChatTemplate":
        """Treat the added tokens that mark turns as special, since DeepSeek's are not declared so.

        Reasoning tags are left out, because they belong to a reply's own text.
        """
        messages = [{"role": role, "content": "Hi"} for role in ("user", "assistant") * 2]
        text = self._attempt(Conversation(messages, [], {}))
        marks = sorted(token for token in tags_among(added) if token in text)
        special = (t for t in (*self.special, *marks) if t not in ("<think>", "</think>"))
        return replace(self, special=tuple(dict.fromkeys(special)))

    def _attempt(self, conversation: Conversation, prompts: bool = False) -> str:
        with suppress(Exception):  # a template may raise anything on input it does not expect
            return "".join(self._render(conversation, prompts))
        return ""

    def _recalled(self, marked: Conversation) -> str:
        """Without their texts, most conversations are the same as many others."""
        pickled = pickle.dumps(marked)
        return _rendered(self, pickled) if len(pickled) < _SMALL_BYTES else self._attempt(marked)

    def spelled_in(self, value: Any) -> str | None:
        """Return a special token that occurs in any string inside the value, or None."""
        # A pickle holds each string's own bytes, and is several times as quick to make as JSON.
        found = _as_bytes(self.special).search(pickle.dumps(value))
        return found[0].decode() if found else None


@lru_cache(maxsize=1)
def _as_bytes(tokens: tuple[str, ...]) -> re.Pattern[bytes]:
    return re.compile(any_of({*tokens}).pattern.encode())


@lru_cache(maxsize=256)
def _rendered(chat: ChatTemplate, pickled: bytes) -> str:
    return chat._attempt(pickle.loads(pickled))


@lru_cache(maxsize=16)
def _delimiters(chat: ChatTemplate, settings: str) -> Delimiters:
    """A conversation's variables, and whether it has tools, can change the headers."""
    variables, tools = json.loads(settings)

    def render(messages: list[Message], prompts: bool) -> str:
        conversation = Conversation.of({"messages": messages, "tools": tools})
        return chat._attempt(replace(conversation, variables=variables), prompts)

    return Delimiters.of(render, any_of({*chat.special}))


class _Generated(str):
    """What a template wrote between `{% generation %}` and `{% endgeneration %}`."""


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.FilterBlock(body, nodes.Filter(None, _Generated.__name__, [], [], None, None))


def _noting_generated(pieces: Iterator[str], edges: list[int]) -> Iterator[str]:
    length = 0
    for piece in pieces:
        if type(piece) is _Generated and piece:
            edges += length, length + len(piece)
        length += len(piece)
        yield piece


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, *, indent: Any = None, **more: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **more)


class Compiled(NamedTuple):
    template: Template
    has_marks: bool
    """Marks in a macro or another block whose text is captured say nothing of its final place."""


@lru_cache(maxsize=2)
def compiled(text: str) -> Compiled:
    sandbox = Sandbox(_Generation, trim_blocks=True, lstrip_blocks=True)
    sandbox.filters |= {"tojson": _to_json, _Generated.__name__: _Generated}
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": TODAY.strftime}
    template, tree = sandbox.compiled(text), sandbox.parse(text)

    def is_marked(node: nodes.Node) -> bool:
        blocks = node.find_all(nodes.FilterBlock)
        return any(block.filter.name == _Generated.__name__ for block in blocks)

    capturing = tree.find_all((nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock))
    return Compiled(template, is_marked(tree) and not any(map(is_marked, capturing)))
