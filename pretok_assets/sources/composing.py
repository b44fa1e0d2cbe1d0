"""Make a record's text from its fields, by the source's `text_field`, `template` or `chat`."""

from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, Protocol

from jinja2 import UndefinedError

from pretok_assets.errors import BadRecord
from pretok_assets.recipe import Source
from pretok_assets.recipe.sandbox import Absent, Composed, joined, record_template
from pretok_assets.sources.faults import kind_of, lacks, shown_names, too_large
from pretok_assets.sources.fields import MISSING, chat_fields, find, is_null, names_in
from pretok_assets.sources.model import Notes, Problem, Record, encode_text

_NULL_ITEM = Absent(hint="an item of a list is null")


class Composer(Protocol):
    """What makes a source's text where the tokenizer has a say in it."""

    def compose(self, fields: dict[str, Any], max_length: int) -> Composed: ...


def with_text(record: Record, field: str, max_bytes: int) -> Record:
    """Take the text from one field."""
    fields = record.fields or {}
    if type(text := find(fields, field)) is bytes:  # a binary column
        with suppress(UnicodeDecodeError):
            text = text.decode()
    if text is MISSING:
        problem = Problem("missing_field", lacks("field", field, names_in(fields)))
    elif is_null(text):
        return record._replace(text=b"")
    elif not isinstance(text, str):
        problem = Problem(
            "not_text",
            f'has {kind_of(text)} in the field "{field}", not a string.\n'
            "Set `text_field` on this source to a field that holds one document's text.",
        )
    else:
        data, repaired = encode_text(text)
        if len(data) <= max_bytes:
            return record._replace(text=data, repaired=repaired or record.repaired)
        problem = too_large(max_bytes)
    return record._replace(text=b"", problem=problem)


def composed(record: Record, source: Source, composer: Composer | None, max_bytes: int) -> Record:
    if not (source.template or source.chat):
        return with_text(record, source.text_field, max_bytes)
    key, fields = "template" if source.template else "chat", record.fields or {}
    try:
        if source.template:
            made = _by_template(fields, source.template, composer, max_bytes)
        else:
            assert composer, "the tokenizer was resolved without its chat template"
            made = composer.compose(_conversation(record, str(source.chat)), max_bytes)
        text, repaired = encode_text(made.text)
        if len(text) <= max_bytes:
            repaired |= made.is_repaired or record.repaired
            return record._replace(text=text, repaired=repaired, notes=_notes(made))
        problem = too_large(max_bytes)
    except BadRecord as fault:
        problem = Problem(*fault.args)
    except UndefinedError as error:
        has = shown_names(record.columns or names_in(fields))
        detail = f"lacks what `{key}` needs: {error} (it has: {has})."
        if source.template:
            detail += '\nFor a field that may be missing or null, write `title | default("")`.'
            detail += ' For a list with nulls, write `choices | select("defined") | list`.'
        problem = Problem("missing_field", detail)
    except MemoryError:
        raise
    except Exception as error:  # a user's template can raise any exception
        problem = Problem(f"{key}_failed", f"makes `{key}` fail ({str(error)[:300]}).")
    return record._replace(text=b"", problem=problem)


def _by_template(
    fields: dict[str, Any], text: str, composer: Composer | None, max_bytes: int
) -> Composed:
    template, bare, _, names, _ = record_template(text)
    values = _without_nulls({name: find(fields, name) for name in names}, _NULL_ITEM)
    if composer:
        made = composer.compose(values, max_bytes)
    else:
        made = Composed(joined(template.generate(values), max_bytes))
    return made._replace(gist=joined(bare.generate(values), max_bytes)) if bare else made


def _notes(made: Composed) -> Notes:
    gist, original = (t if t is None else encode_text(t)[0] for t in (made.gist, made.original))
    written_at, loss_at = (_in_bytes(made.text, each) for each in (made.written_at, made.loss_at))
    return Notes(gist, original, written_at, loss_at, made.excerpts)


def _in_bytes(text: str, offsets: list[int] | None) -> list[int] | None:
    if not offsets or text.isascii():
        return offsets
    text += " "  # stands for the EOS
    return [*accumulate(len(encode_text(text[i:j])[0]) for i, j in pairwise([0, *offsets]))]


def _conversation(record: Record, field: str) -> dict[str, Any]:
    found = {key: find(record.fields, name) for key, name in chat_fields(field).items()}
    if found["messages"] is MISSING:
        names = record.columns or names_in(record.fields or {})
        raise BadRecord("missing_field", lacks("field", field, names, key="chat"))
    if record.columns:  # only a table has them
        return dict(_without_nulls(found, None))
    return {key: value for key, value in found.items() if not is_null(value)}


def _without_nulls(value: Any, in_lists: Any) -> Any:
    """Drop null keys, which a table has wherever only its other rows have that key."""
    if type(value) is dict:
        return {key: _without_nulls(v, in_lists) for key, v in value.items() if not is_null(v)}
    if type(value) is list:
        return [in_lists if is_null(item) else _without_nulls(item, in_lists) for item in value]
    return value
