"""Find the assistant's turns in a rendered conversation, for a template that does not mark them.

A few made-up conversations show which headers the template puts before a reply, and which special
tokens end one. A conversation's outline then shows which of those belong to its replies. They are
found in its real text by counting, and if the counts differ, nothing is guessed.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from os.path import commonprefix
from typing import Self

from pretok_assets.errors import BadRecord
from pretok_assets.tokenizer.conversation import Conversation, Message
from pretok_assets.tokenizer.outline import Outline

_THOUGHT = re.compile(r"</?think>|<\|channel>thought")
_OPEN_THOUGHT = re.compile(r"\s*<think>\n?")
_EMPTY_THOUGHT = re.compile(r"\s*((<think>\s*)?</think>|<\|channel>thought\s*<channel\|>)\n*")
_WORDS = re.compile(r"\w[\w ]{6,}\w")
_ASKED, _SAID, _TOLD, _LAST, _ID = "Qzaq", "Qzbq", "Qzcq", "Qzdq", "abcdefghi"
_QUESTION = {"role": "user", "content": _ASKED}
_CALL = {"type": "function", "id": _ID, "function": {"name": _SAID, "arguments": "{}"}}
_REPLY = {"role": "assistant", "content": _SAID}
_CALLING: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "content": _TOLD, "tool_call_id": _ID}
_REMEDY = (
    ".\nList the template's tokens in `tokenize.add_tokens` if the tokenizer lacks them, or give "
    "`tokenize.chat_template` a template that marks replies with {% generation %}"
)

Render = Callable[[list[Message], bool], str]
"""Takes messages, and whether to add the generation prompt. Gives "" if the template fails."""


def no_turn(detail: str) -> BadRecord:
    return BadRecord("no_turn", f"cannot have `loss: assistant`, because {detail}.")


@dataclass(frozen=True)
class Delimiters:
    headers: re.Pattern[str]
    ends: re.Pattern[str]
    opens_thought: bool
    """Whether the generation prompt has `<think>`, so that the model does not write it."""
    is_open_ended: bool
    """Whether a reply ends only with the next message's first token, as GLM's do."""

    @classmethod
    def of(cls, render: Render, special: re.Pattern[str]) -> Self:
        asked, prompt = (render([_QUESTION], adds).partition(_ASKED)[2] for adds in (False, True))
        headers = {
            _header(render, [_QUESTION, *more], special) for more in ([], [_CALLING, _RESULT])
        }
        # Whoever spoke last, some templates go on with an EOS, and some with the next header.
        closing = len(special.findall(commonprefix([asked, prompt])))
        last_words = render([_QUESTION, _REPLY], False).rstrip()
        if any(header and last_words.endswith(header.rstrip()) for header in headers):
            closing = min(closing, 1)
        epilogue = len(special.findall(asked)) - closing

        def tokens_after(reply: Message, *following: Message) -> list[str]:
            after = render([_QUESTION, reply, *following], False).partition(_SAID)[2]
            found = special.findall(after.partition(_TOLD)[0])
            return found if following else found[: len(found) - epilogue]

        # A turn that has n tokens after its text at the conversation's end has n elsewhere too,
        # though the last may be another. If it has none, the next message's first token ends it.
        is_open_ended, ends = not tokens_after(_REPLY), set[str]()
        roles = ("user", "system", "assistant") if is_open_ended else ("user",)
        exchanges = [(_REPLY, {"role": role, "content": _TOLD}) for role in roles]
        for reply, following in [*exchanges, (_CALLING, _RESULT)]:
            last = len(own := tokens_after(reply)) - (0 if is_open_ended else 1)
            ends.update(own[last:], tokens_after(reply, following)[last : last + 1])
        if not ends:
            raise no_turn(f"no special token ends a reply in the chat template{_REMEDY}")
        return cls(any_of(headers), any_of(ends), "<think>" in prompt, is_open_ended)

    def replies_in(self, text: str, outline: Outline, messages: list[Message]) -> Iterator[int]:
        """Yield where each reply begins and ends. One past the text's end stands for the EOS."""
        (starts, stops), (due_starts, due_stops) = self._edges(text), self._edges(outline.text)
        if (len(starts), len(stops)) != (len(due_starts), len(due_stops)):
            raise no_turn("one of its messages has text that looks like the edge of a turn")
        missing, done = {n for n, message in enumerate(messages) if is_trained(message)}, None
        for number, before, first, last, after in _gaps(outline, messages):
            ended = due_stops[: bisect_right(due_stops, first)]
            header = bisect_left(due_starts, max([before, *ended[-1:]]))
            end = bisect_right(due_stops, last)
            is_begun = header < len(starts) and due_starts[header] <= first
            is_ended = end < len(stops) and due_stops[end] <= after
            if not (is_begun and is_ended) or any(last < n < due_stops[end] for n in due_starts):
                raise no_turn(f"the edges of message {number + 1} are not certain{_REMEDY}")
            missing.discard(number)
            if end != done:  # a template may join two replies into one turn
                yield from (self._after_prompt(text, starts[header], messages[number]), stops[end])
            done = end
        if missing:
            raise no_turn(f"message {min(missing) + 1} is an empty reply")

    def _edges(self, text: str) -> tuple[list[int], list[int]]:
        starts, stops = ([m.end() for m in p.finditer(text)] for p in (self.headers, self.ends))
        return starts, stops + [len(text) + 1] * self.is_open_ended

    def _after_prompt(self, text: str, start: int, message: Message) -> int:
        """Pass over an empty thought that the template put in, or the tag that the prompt has."""
        found = _EMPTY_THOUGHT.match(text, start)
        if found and _EMPTY_THOUGHT.match(str(message.get("content"))):
            found = None
        found = found or (_OPEN_THOUGHT.match(text, start) if self.opens_thought else None)
        return found.end() if found else start


def is_trained(message: Message) -> bool:
    """In OpenAI's format for fine-tuning, a reply with `weight: 0` is only context."""
    if message["role"] in ("model", "gpt", "function_call"):
        raise no_turn(f'it has the role "{message["role"]}". Call that "assistant"')
    return bool(message["role"] == "assistant" and message.get("weight") != 0)


def tags_among(added: list[str]) -> set[str]:
    """The added tokens that look like control tokens, though they may not be declared special."""
    return {token for token in added if token[:1] in "<[" and "think" not in token}


def any_of(texts: set[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, texts), key=lambda text: (-len(text), text))
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _header(render: Render, messages: list[Message], special: re.Pattern[str]) -> str:
    """What comes just before a reply to these messages, from its last special token on.

    That is the generation prompt. If it adds nothing, it is all that comes before a plain reply.
    """
    said = messages[-1]["content"]
    without, prompt = (render(messages, adds).partition(said)[2] for adds in (False, True))
    prompt = _THOUGHT.split(prompt)[0]
    answered = render([*messages, {"role": "assistant", "content": _LAST}], False)
    answered = _THOUGHT.split(answered.partition(said)[2].rpartition(_LAST)[0])[0]
    if (shared := len(commonprefix([without, prompt]))) == len(prompt):
        prompt, shared = answered, 0
    # Blank lines at the end of a template's file follow the prompt, but come before no reply.
    prompt = max(prompt.rstrip(), commonprefix([prompt, answered]), key=len).rstrip(" ")
    tokens = (found.start() for found in special.finditer(prompt) if found.end() > shared)
    return prompt[max(tokens, default=shared) :]


def _gaps(outline: Outline, messages: list[Message]) -> Iterator[tuple[int, int, int, int, int]]:
    """For each unbroken run of a reply's texts in the outline, yield the message's number, the end
    of the masked text before, the run's start and end, and the start of the masked one after."""
    runs = [list(run) for _, run in groupby(outline.places, lambda place: place.message)]
    before, waiting = 0, list[tuple[int, int, int, int]]()
    for run in runs:
        if (number := run[0].message) is not None and is_trained(messages[number]):
            waiting.append((number, before, run[0].start, run[-1].stop))
        else:
            yield from ((*each, run[0].start) for each in waiting)
            before, waiting = run[-1].stop, []
    yield from ((*each, len(outline.text) + 1) for each in waiting)


def excerpts_of(conversation: Conversation) -> str:
    """The first and last words of each message, after `+` for a reply and `-` for any other.

    A check looks for them in the published rows. Reasoning, and the text beside a tool call, are
    left out, since a template need not show them.
    """
    lines = []
    for message in conversation.messages:
        if type(text := message.get("content")) is str and "tool_calls" not in message:
            sign, text = "+" if is_trained(message) else "-", text.rpartition("</think>")[2]
            lines += [sign + w for w in (*_WORDS.findall(text[:30]), *_WORDS.findall(text[-30:]))]
    return "\n".join(lines)
