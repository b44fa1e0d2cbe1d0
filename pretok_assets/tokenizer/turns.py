"""Find the assistant's turns in a rendered conversation, for a template that does not mark them.

Two made-up conversations show which headers the template puts before a reply, and which special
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
_ASKED, _SAID, _TOLD, _LAST, _ID = "Qzaq", "Qzbq", "Qzcq", "Qzdq", "abcdefghi"
_QUESTION = {"role": "user", "content": _ASKED}
_CALL = {"type": "function", "id": _ID, "function": {"name": _SAID, "arguments": "{}"}}
_EXCHANGES: tuple[tuple[Message, Message], ...] = (
    ({"role": "assistant", "content": _SAID}, {"role": "user", "content": _TOLD}),
    (
        {"role": "assistant", "content": "", "tool_calls": [_CALL]},
        {"role": "tool", "content": _TOLD, "tool_call_id": _ID},
    ),
)
"""A plain reply and a tool call, each with the message that follows it."""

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
        headers, ends, is_open_ended = {_header(render, [_QUESTION], special)}, set[str](), False
        # Whoever spoke last, some templates go on with an EOS, and some with the next header.
        is_prompted = render([_QUESTION, _EXCHANGES[0][0]], False).endswith(tuple(headers - {""}))
        closing = len(special.findall(commonprefix([asked, prompt])))
        epilogue = len(special.findall(asked)) - (min(closing, 1) if is_prompted else closing)
        for number, (reply, answer) in enumerate(_EXCHANGES):
            so_far = [_QUESTION, reply, answer]
            _, is_shown, ending = render(so_far[:2], False).partition(_SAID)
            if not is_shown:
                continue
            own = special.findall(ending)
            own = own[: len(own) - epilogue]
            is_open_ended |= not (own or number)
            between = render(so_far, False).partition(_SAID)[2].partition(_TOLD)[0]
            last = len(own) - (not is_open_ended)
            ends.update(own[last:], special.findall(between)[last : last + 1])
            headers.add(_header(render, so_far, special))
        if not ends:
            raise no_turn(
                "no special token ends a reply in the chat template.\nPut the token that should "
                "do so in `tokenize.add_tokens`, or mark the replies with {% generation %}"
            )
        return cls(any_of(headers), any_of(ends), "<think>" in prompt, is_open_ended)

    def replies_in(self, text: str, outline: Outline, messages: list[Message]) -> Iterator[int]:
        """Yield where each reply begins and ends. One past the text's end stands for the EOS."""
        (starts, stops), (due_starts, due_stops) = self._edges(text), self._edges(outline.text)
        if (len(starts), len(stops)) != (len(due_starts), len(due_stops)):
            raise no_turn("one of its messages has text that looks like the edge of a turn")
        missing = {n for n, message in enumerate(messages) if message["role"] == "assistant"}
        for number, before, first, last, after in _gaps(outline, messages):
            ended = due_stops[: bisect_right(due_stops, first)]
            header = bisect_left(due_starts, max([before, *ended[-1:]]) + 1)
            end = bisect_right(due_stops, last)
            is_begun = header < len(starts) and due_starts[header] <= first
            if not (is_begun and end < len(stops) and due_stops[end] <= after):
                raise no_turn(f"the edges of message {number + 1} are not certain{_MARK_IT}")
            missing.discard(number)
            yield from (self._after_prompt(text, starts[header], messages[number]), stops[end])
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


_MARK_IT = ".\nGive `tokenize.chat_template` a template that marks replies with {% generation %}"


def any_of(texts: set[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, texts), key=lambda text: (-len(text), text))
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _header(render: Render, messages: list[Message], special: re.Pattern[str]) -> str:
    """What comes just before a reply to these messages, from its last special token on.

    That is the generation prompt. If it adds nothing, it is all that comes before a plain reply.
    """
    said = messages[-1]["content"]
    without, prompt = (render(messages, adds).rpartition(said)[2] for adds in (False, True))
    if (shared := len(commonprefix([without, prompt]))) == len(prompt):
        answered = render([*messages, {"role": "assistant", "content": _LAST}], False)
        prompt, shared = answered.rpartition(said)[2].rpartition(_LAST)[0], 0
    prompt = _THOUGHT.split(prompt)[0].rstrip(" ")
    tokens = (found.start() for found in special.finditer(prompt) if found.end() > shared)
    return prompt[max(tokens, default=shared) :]


def _gaps(outline: Outline, messages: list[Message]) -> Iterator[tuple[int, int, int, int, int]]:
    """For each unbroken run of a reply's texts in the outline, yield the message's number, the end
    of the text before, the run's own start and end, and the start of the text after."""
    runs = [list(run) for _, run in groupby(outline.places, lambda place: place.message)]
    for at, run in enumerate(runs):
        if (number := run[0].message) is not None and messages[number]["role"] == "assistant":
            before = runs[at - 1][-1].stop if at else 0
            after = runs[at + 1][0].start if at + 1 < len(runs) else len(outline.text) + 1
            yield number, before, run[0].start, run[-1].stop, after


def excerpts_of(conversation: Conversation) -> str:
    """The first and last words of each message, after `+` for a reply and `-` for any other.

    A check looks for them in the published rows. Reasoning, and the text beside a tool call, are
    left out, since a template need not show them.
    """
    lines = []
    for message in conversation.messages:
        if type(text := message.get("content")) is str and "tool_calls" not in message:
            sign, text = "-+"[message["role"] == "assistant"], text.rpartition("</think>")[2]
            lines += [sign + w for w in (*_WORDS.findall(text[:30]), *_WORDS.findall(text[-30:]))]
    return "\n".join(lines)


_WORDS = re.compile(r"\w[\w ]{6,}\w")
