"""Turn one record into its text and id, without using the code that the real readers use.

A conversation goes through transformers' own `apply_chat_template`.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import islice, product
from typing import Any

import duckdb
import pyarrow as pa
from jinja2 import Undefined

from pretok_assets.recipe import Source
from pretok_assets.recipe.sandbox import Sandbox
from pretok_assets.recipe.where import sealed_connection
from pretok_assets.tokenizer.chat import TODAY, ChatTemplate
from pretok_assets_tests.plain.readers import BESIDE_MESSAGES, words_of_settings

ANY_ID = None
_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant"}
_ROLES |= {"observation": "tool", "function_response": "tool"}
Candidate = tuple[str | None, str | None]
"""A text and its id."""


def candidate_maker(source: Source, chat: ChatTemplate | None) -> Callable[[Any], list[Candidate]]:
    ways: list[Callable[[Any], Any]] = [partial(_field, name=source.text_field)]
    if source.template:
        sandbox = _KeysFirst(keep_trailing_newline=True, finalize=_as_text)
        text = re.sub(r"(\{[{%].*?[%}]\})", _with_getter, source.template, flags=re.DOTALL)
        ways = [partial(_render, sandbox.from_string(text))]
    elif source.chat and chat:
        converse = partial(_converse, _tokenizer_with(chat), source.chat)
        ways = [partial(converse, *choices) for choices in product((True, False), repeat=2)]

    def candidates(record: Any) -> list[Candidate]:
        """An id is compared only if it is a string or an integer. Other kinds can be written as
        text in several ways."""
        texts, id_ = set(), _field(record, source.id_field)
        for text_of in ways:
            with suppress(Exception):  # a bad record has no text
                texts.add(_repaired(_as_text(text_of(record))))
        written = "" if id_ is None else str(id_) if type(id_) in (str, int) else ANY_ID
        return [(text, _repaired(written)) for text in texts]

    return candidates


def _with_getter(tag: re.Match[str]) -> str:
    return re.sub(r"(?<![.\w])field\s*\(", "_field_named(", tag[0])


def _as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _repaired(text: object) -> str | None:
    return re.sub("[\ud800-\udfff]", "\ufffd", text) if isinstance(text, str) else None


def _field(value: Any, name: str) -> Any:
    if not isinstance(value, dict):
        return None
    if name in value:
        return value[name]
    dots = (found.start() for found in re.finditer(r"\.", name))
    return next((_field(value[name[:n]], name[n + 1 :]) for n in dots if name[:n] in value), None)


class _KeysFirst(Sandbox):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)


def present(value: Any, in_list: Any = None) -> Any:
    if isinstance(value, dict):
        return {k: present(v, in_list) for k, v in value.items() if v is not None and v == v}
    if isinstance(value, list):
        return [in_list if v is None or v != v else present(v, in_list) for v in value]
    return value


def _render(template: Any, record: dict[str, Any]) -> Any:
    values = present(record, Undefined())

    def named(name: str) -> Any:
        return Undefined() if (value := _field(values, name)) is None else value

    return template.render(values, _field_named=named)


def _tokenizer_with(chat: ChatTemplate) -> Any:
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    empty = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
    # transformers passes no function to a template, so the date is written into its text.
    empty.chat_template = {
        name: _NOW.sub(lambda call: repr(TODAY.strftime(call[2])), text or chat.text)
        for name, text in (("default", chat.text), ("tool_use", chat.text_with_tools))
    }
    settings = {"add_generation_prompt": False, **chat.tokens}
    return lambda messages, own: empty.apply_chat_template(
        messages, tokenize=False, **own | settings
    )


def _converse(apply: Any, field: str, parses: bool, flattens: bool, record: Any) -> Any:
    """A template may want arguments as objects or as text, and a lone text as a part or as text."""
    parent = re.sub(r"[^.]*$", "", field)
    system, prompt, tools, functions, own = (_field(record, parent + n) for n in BESIDE_MESSAGES)
    system, tools = system or prompt, tools or functions
    messages = [_turn(each, parses, flattens) for each in _listed(_field(record, field))]
    first = _turn(messages[0], parses, flattens=True).get("content")
    if isinstance(system, str) and system.strip() not in ("", str(first).strip()):
        messages = [{"role": "system", "content": system}, *messages]
    return apply(messages, (_listed(own) or [{}])[0] | {"tools": _listed(tools) or None})


def _listed(value: Any) -> list[Any]:
    value = json.loads(value.strip() or "null") if isinstance(value, str) else value
    items = value if isinstance(value, list) else [value] if isinstance(value, dict) else []
    return [json.loads(item) if isinstance(item, str) else item for item in items]


def _turn(published: dict[str, Any], parses: bool, flattens: bool) -> dict[str, Any]:
    turn = {key: value for key, value in deepcopy(published).items() if value is not None}
    if "role" not in turn and (speaker := turn.pop("from")) == "function_call":
        calls = [{"type": "function", "function": each} for each in _listed(turn["value"])]
        turn = {"role": "assistant", "tool_calls": calls}
    elif "role" not in turn:
        role = {"role": _ROLES.get(speaker, speaker)}
        turn = role | {k.replace("value", "content"): v for k, v in turn.items()}
    if "tool_calls" in turn:
        turn["tool_calls"] = _listed(turn["tool_calls"])
    for key in ("reasoning", "thinking"):
        if turn.get(key) and "" in (turn.get("reasoning_content"), turn.get("thinking")):
            turn |= {n: turn.get(n) or turn[key] for n in ("reasoning_content", "thinking")}
    for call in turn.get("tool_calls", ()) if parses else ():
        with suppress(ValueError, TypeError, KeyError):
            if type(parsed := json.loads(call.get("function", call)["arguments"])) is dict:
                call.get("function", call)["arguments"] = parsed
    if isinstance(turn.get("content"), list):
        parts = turn["content"] = [
            present(p) if type(p) is dict and "type" in p else p for p in turn["content"]
        ]
        if flattens and len(parts) == 1 and str(parts[0].get("type")).endswith("text"):
            texts = (
                v for k, v in parts[0].items() if isinstance(v, str) and k not in ("type", "id")
            )
            turn["content"] = next(texts, parts)
    return turn


def is_refused(record: dict[str, Any], source: Source, has_types: bool) -> bool:
    """Whether `where` certainly rejects the record, when it is evaluated on that record alone."""
    named = {name: record[name] for name in words_of_settings(source) if name in record}
    verdicts = []
    with sealed_connection() as connection:
        for row in [named] if has_types else _cell_readings(named):
            with suppress(duckdb.Error, pa.ArrowException, OverflowError, UnicodeError):
                columns = {name: _column(value) for name, value in row.items()}
                connection.register("record", pa.table(columns))
                query = f"SELECT count(*) FROM record WHERE (\n{source.where}\n)"
                verdicts += connection.execute(query).fetchall()
            if (1,) in verdicts:
                break
    return set(verdicts) == {(0,)}


def _column(value: Any) -> pa.Array:
    if type(value) is int and abs(value) >= 2**63:
        return pa.array([value], pa.uint64() if 0 < value < 2**64 else pa.decimal128(38))
    return pa.array([value], from_pandas=True)


def _cell_readings(cells: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Each cell as text and as a number, in every combination."""
    readings: dict[str, list[Any]] = {name: [cell or None] for name, cell in cells.items()}
    for name, cell in cells.items():
        with suppress(ValueError):
            readings[name].insert(0, float(cell))
            readings[name][0] = int(cell)
    for values in islice(product(*readings.values()), 256):
        yield dict(zip(readings, values, strict=True))
