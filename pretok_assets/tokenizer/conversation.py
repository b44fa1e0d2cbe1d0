"""Read a conversation as it is published, into the form that chat templates expect."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from pretok_assets.errors import BadRecord

Message = dict[str, Any]
REASONING = ("reasoning_content", "thinking", "reasoning")
_OLD_CALLS = ("functions", "function_call", "function_calls")
TEXT_KEYS = ("content", "text", "value", "refusal", *REASONING, *_OLD_CALLS)
"""The keys of a message that hold its text, besides `tool_calls`. Any other is metadata."""
_NO_TEXT = {"type", "id", "index", "signature", "cache_control", "annotations", "url", "path"}
_NO_TEXT |= {"image", "image_url", "video", "video_url", "audio", "audio_url", "input_audio"}
_SHAREGPT = {"human": "user", "gpt": "assistant", "observation": "tool"}
_SHAREGPT |= {"chatgpt": "assistant", "function_response": "tool"}
_SHAREGPT |= {role: role for role in ("system", "user", "assistant", "tool")}


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[dict[str, Any]]
    variables: dict[str, Any]
    """What else the template is given, such as `enable_thinking`."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """Any of the fields may hold its value as JSON text, as a CSV cell does."""
        messages = list(map(_message, _objects(fields.get("messages"), "messages")))
        if not isinstance(system := fields.get("system") or fields.get("system_prompt", ""), str):
            raise _not_a_chat('has something other than text in "system"')
        first = "".join(texts_in([message.get("content") for message in messages[:1]]))
        if messages and system.strip() not in ("", first.strip()):
            messages.insert(0, {"role": "system", "content": system})
        variables = _objects(fields.get("chat_template_kwargs"), '"chat_template_kwargs"')
        tools = _objects(fields.get("tools") or fields.get("functions"), '"tools"')
        return cls(messages, tools, variables[0] if variables else {})

    def without_parts(self) -> Self:
        """Replace each content that is a list of one text part by that text."""

        def flat(message: Message) -> Message:
            match message.get("content"):
                case [{"type": "text" | "input_text" | "output_text"} as part]:
                    if len(texts := texts_in(part)) == 1:
                        return message | {"content": texts[0]}
            return message

        return replace(self, messages=list(map(flat, self.messages)))

    def said(self) -> str:
        """The texts of all the messages, apart from those that instruct the model."""
        said = (m for m in self.messages if m["role"] not in ("system", "developer"))
        keys = ("reasoning_content", "content", "tool_calls", "function_calls")
        return "\n".join(texts_in([message.get(key) for message in said for key in keys]))


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Change each text inside a message's value, whatever its key. A number counts as a text."""
    if isinstance(value, dict):
        return {k: v if k in _NO_TEXT else with_texts(v, change) for k, v in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return value if value is None or not str(value).strip() else change(str(value))


def texts_in(value: Any) -> list[str]:
    found: list[str] = []
    with_texts(value, lambda text: found.append(text) or text)  # type: ignore[func-returns-value]
    return found


def _not_a_chat(detail: str) -> BadRecord:
    return BadRecord("not_a_chat", f"{detail}.")


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.strip() or "null")
    return value


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    value = _parsed(value)
    items = list(map(_parsed, value)) if type(value) is list else [] if value is None else [value]
    if not all(type(item) is dict for item in items):
        raise _not_a_chat(f"has {what} that are not objects")
    return items


def _message(published: Message) -> Message:
    """Drop null keys and name the reasoning as `apply_chat_template` does, and parse arguments."""
    message: Message = _present(published)
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message)
    if not isinstance(message.get("role"), str) or message.keys().isdisjoint(
        {*TEXT_KEYS, "tool_calls"}
    ):
        raise _not_a_chat('has a message that lacks a "role" or a "content"')
    if type(message.get("content")) is list:
        message["content"] = list(map(_present, message["content"]))
    if "tool_calls" in message:
        message["tool_calls"] = list(map(_call, _objects(message["tool_calls"], "tool calls")))
    if thoughts := [message[key] for key in REASONING if type(message.get(key)) in (str, list)]:
        thought = max(thoughts, key=bool)
        message = {"thinking": thought, **message, "reasoning_content": thought}
        message["thinking"] = message["thinking"] or thought
    return message


def _present(value: Any) -> Any:
    return {k: v for k, v in value.items() if v is not None} if type(value) is dict else value


def _from_sharegpt(message: Message) -> Message:
    speaker = str(message.pop("from"))
    if speaker == "function_call":
        calls = _objects(message.get("value"), "function calls")
        return {
            "role": "assistant",
            "tool_calls": [{"type": "function", "function": c} for c in calls],
        }
    if speaker not in _SHAREGPT:
        raise _not_a_chat(
            f'has a message from "{speaker[:60]}", which is none of {", ".join(_SHAREGPT)}'
        )
    renamed = {"content" if key == "value" else key: value for key, value in message.items()}
    return {"role": _SHAREGPT[speaker], **renamed}


def _call(call: Any) -> Any:
    match call:
        case {"function": dict(function)}:
            return call | {"function": _call(function)}
        case {"arguments": str(text)} if type(arguments := _parsed(text)) is dict:
            return call | {"arguments": _Arguments(arguments, text)}
    return call


class _Arguments(dict[str, Any]):
    """Arguments that were published as JSON text.

    Most templates want an object. Those that print them, or join them to a text, get the JSON.
    """

    def __init__(self, parsed: dict[str, Any], text: str) -> None:
        super().__init__(parsed)
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __add__(self, after: str) -> str:
        return self._text + after

    def __radd__(self, before: str) -> str:
        return before + self._text
