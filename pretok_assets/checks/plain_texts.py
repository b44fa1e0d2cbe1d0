"""Turn one record into its text and id, without using the code that the real readers use.

A conversation goes through transformers' own `apply_chat_template`.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, product
from typing import Any

import duckdb
import pyarrow as pa
from jinja2 import Undefined
from jinja2.sandbox import SandboxedEnvironment

from pretok_assets.checks.plain_readers import words_of_settings
from pretok_assets.recipe import Source
from pretok_assets.recipe.where import sealed_connection
from pretok_assets.tokenizer.chat import TODAY, ChatTemplate

ANY_ID = None
Candidate = tuple[str | None, str | None]
"""A text and its id."""


def candidate_maker(source: Source, chat: ChatTemplate | None) -> Callable[[Any], Candidate]:
    text_of: Callable[[Any], Any] = partial(_field, name=source.text_field)
    if source.template:
        options: dict[str, Any] = {"keep_trailing_newline": True, "finalize": _as_text}
        sandbox = _KeysFirst(extensions=["jinja2.ext.loopcontrols"], **options)
        text_of = partial(_render, sandbox.from_string(source.template))
    elif source.chat and chat:
        text_of = partial(_converse, _tokenizer_with(chat), source.chat)

    def candidate(record: Any) -> Candidate:
        """An id is compared only if it is a string or a 64-bit integer. Other kinds can be written
        as text in several ways."""
        text, id_ = None, _field(record, source.id_field)
        with suppress(Exception):  # a bad record has no text
            text = _as_text(text_of(record))
        is_plain = isinstance(id_, str) or (type(id_) is int and abs(id_) < 2**63)
        return _repaired(text), _repaired("" if id_ is None else str(id_) if is_plain else ANY_ID)

    return candidate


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


class _KeysFirst(SandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)


def _present(value: Any, in_list: Any = None) -> Any:
    if isinstance(value, dict):
        return {k: _present(v, in_list) for k, v in value.items() if v is not None and v == v}
    if isinstance(value, list):
        return [in_list if v is None or v != v else _present(v, in_list) for v in value]
    return value


def _render(template: Any, record: dict[str, Any]) -> Any:
    return template.render(_present(record, Undefined()))


def _tokenizer_with(chat: ChatTemplate) -> Any:
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    empty = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
    settings = {"chat_template": chat.text, "strftime_now": TODAY.strftime, **chat.tokens}
    return partial(empty.apply_chat_template, tokenize=False, **settings)


def _converse(apply: Any, field: str, record: Any) -> Any:
    messages = _field(record, field)
    messages = json.loads(messages) if isinstance(messages, str) else messages
    nulls = (
        {"content": None} if message.get("content", "") is None else {} for message in messages
    )
    return apply([null | _present(message) for null, message in zip(nulls, messages, strict=True)])


def is_refused(record: dict[str, Any], source: Source, has_types: bool) -> bool:
    """Whether `where` certainly rejects the record, when it is evaluated on that record alone."""
    named = {name: record[name] for name in words_of_settings(source) if name in record}
    verdicts = []
    with sealed_connection() as connection:
        for row in [named] if has_types else _cell_readings(named):
            with suppress(duckdb.Error, pa.ArrowException, OverflowError, UnicodeError):
                columns = {name: pa.array([value], from_pandas=True) for name, value in row.items()}
                connection.register("record", pa.table(columns))
                query = f"SELECT count(*) FROM record WHERE (\n{source.where}\n)"
                verdicts += connection.execute(query).fetchall()
            if (1,) in verdicts:
                break
    return set(verdicts) == {(0,)}


def _cell_readings(cells: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Each cell as text and as a number, in every combination."""
    readings: dict[str, list[Any]] = {name: [cell or None] for name, cell in cells.items()}
    for name, cell in cells.items():
        with suppress(ValueError):
            readings[name].insert(0, float(cell))
            readings[name][0] = int(cell)
    for values in islice(product(*readings.values()), 256):
        yield dict(zip(readings, values, strict=True))
