"""A conversation's outline is its rendering with a numbered mark in place of each text.

It shows which texts the chat template leaves out, and where it puts the others. Both can depend on
a message's position and on the other messages, so the whole conversation is rendered.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from pretok_assets.tokenizer.conversation import (
    REASONING,
    TEXT_KEYS,
    Conversation,
    Message,
    texts_in,
    with_texts,
)

_MARK = "Qzqzq{}q"
_END_OF_THOUGHT = "</think>"


class Place(NamedTuple):
    message: int | None
    """The number of the message that the text is from. A tool's definition is from none."""
    start: int
    stop: int


class Outline(NamedTuple):
    text: str = ""
    places: tuple[Place, ...] = ()
    """Where each mark first stands, in order."""
    left_out: str | None = None
    """Describes the first text that the template leaves out."""


def outline_of(conversation: Conversation, render: Callable[[Conversation], str]) -> Outline:
    """`render` gives "" if the template fails, and the outline is then empty."""
    marks = _Marks()
    if not (text := render(marked := marks.put_in(conversation))):
        return Outline()
    shown = _shown(text)
    for number, label in enumerate(marks.labels):
        # A template that knows no parts may print the list of them, as Python would.
        is_shown = number in shown and not (label.is_part and f"'{_MARK.format(number)}'" in text)
        if not is_shown and label.last_turn:
            up_to_it = replace(marked, messages=marked.messages[: label.last_turn])
            is_shown = number in _shown(render(up_to_it))
        if not is_shown:
            return Outline(left_out=label.name)
    owners = dict(enumerate(marks.owners))
    return Outline(text, tuple(Place(owners.get(n), *span) for n, span in shown.items()))


class _Label(NamedTuple):
    name: str
    is_part: bool = False
    last_turn: int = 0
    """Templates drop the reasoning of earlier turns on purpose. So reasoning need only be shown in
    a conversation that ends with its message, and this is that conversation's length."""


class _Marks:
    """Replaces texts by numbered marks, and keeps the label of each."""

    def __init__(self) -> None:
        self.labels: list[_Label] = []
        self.owners: list[int] = []
        """The number of each mark's message. The marks of the tools come after these."""

    def put_in(self, conversation: Conversation) -> Conversation:
        messages = []
        for number, message in enumerate(conversation.messages):
            messages.append(self._message(message, number + 1))
            self.owners += [number] * (len(self.labels) - len(self.owners))
        prompts = [
            m.get("content") for m in conversation.messages if m["role"] in ("system", "user")
        ]
        told = " ".join(texts_in(prompts)) if conversation.tools else ""
        tools = [self._named(tool, "the tool", unless_in=told) for tool in conversation.tools]
        return replace(conversation, messages=messages, tools=tools)

    def _put(self, value: Any, label: _Label) -> Any:
        def mark(text: str) -> str:
            self.labels.append(label)
            return _MARK.format(len(self.labels) - 1)

        return with_texts(value, mark)

    def _message(self, message: Message, number: int) -> Message:
        which, own = f'message {number} (role "{message["role"][:60]}")', dict(message)
        if message["role"] == "tool" and str(message.get("content")).strip() == "":
            message = message | {"content": "An empty result needs a place too."}
        thought = _Label(f"the reasoning of {which}", last_turn=number)
        if REASONING[0] in message:
            own |= dict.fromkeys(message.keys() & REASONING, self._put(own[REASONING[0]], thought))
        if calls := message.get("tool_calls"):
            own["tool_calls"] = [self._named(call, f"in {which}, the call") for call in calls]
        for key in (key for key in TEXT_KEYS if key in message and key not in REASONING):
            if (value := message[key]) == message.get("content") and key != "content":
                continue
            # Some templates treat the text beside a call as reasoning.
            label = _Label(f'the "{key}" of {which}', type(value) is list, number * bool(calls))
            if (
                message["role"] == "assistant"
                and isinstance(value, str)
                and _END_OF_THOUGHT in value
            ):
                before, _, after = value.removeprefix("<think>").partition(_END_OF_THOUGHT)
                own[key] = (
                    f"<think>{self._put(before, thought)}{_END_OF_THOUGHT}{self._put(after, label)}"
                )
            else:
                own[key] = self._put(value, label)
        return own

    def _named(self, value: Any, what: str, unless_in: str = "") -> Any:
        match value:
            case {"function": dict(function)}:
                return value | {"function": self._named(function, what, unless_in)}
            case {"name": str(name)}:
                if any(f"{quote}{name}{quote}" in unless_in for quote in "\"'`"):
                    return value
                return value | {"name": self._put(name, _Label(f'{what} "{name[:60]}"'))}
        return self._put(value, _Label(f'{what} without a "name"'))


def _shown(text: str) -> dict[int, tuple[int, int]]:
    shown: dict[int, tuple[int, int]] = {}
    for found in re.finditer(_MARK.format(r"(\d+)"), text):
        shown.setdefault(int(found[1]), found.span())
    return shown
