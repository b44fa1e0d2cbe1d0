"""Shape a file's records: `template` or `chat` composes the text, and `where` filters them."""

from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from typing import Any

from pretok_assets.errors import PretokError
from pretok_assets.recipe import Source
from pretok_assets.recipe.where import paths_required
from pretok_assets.sources.composing import Chat, composed
from pretok_assets.sources.faults import NAMES_SHOWN, FileFault, shown_names
from pretok_assets.sources.fields import has, named_fields, names_in, text_field_of
from pretok_assets.sources.filtering import Filter, Values
from pretok_assets.sources.model import Record

_BATCH_RECORDS, _BATCH_BYTES = 4096, 2**23
_ITEM_BYTES = 8


def shaped(
    records: Iterator[Record], source: Source, chat: Chat | None, max_bytes: int
) -> Iterator[Record]:
    """Yield every record, marking the filtered ones, so that no ordinal depends on the filter."""
    if text_field_of(source) is None:
        records = (r if r.fields is None else composed(r, source, chat, max_bytes) for r in records)
    where = Filter(source.where) if source.where else None
    batch, size = list[tuple[Record, Values | None]](), 0
    try:
        for record, names in _with_new_names(records, named_fields(source)):
            values = where.values_in(record.fields) if where and record.fields is not None else None
            batch.append((record._replace(fields=None, names=names), values))
            size += len(record.text) + len(record.gist or b"") + sum(map(_size_of, values or ()))
            if len(batch) >= _BATCH_RECORDS or size >= _BATCH_BYTES or not where:
                full, batch, size = batch, [], 0
                yield from _judged(full, where)
    except PretokError:
        # Yield the records before the damage first, as happens without a filter.
        yield from _judged(batch, where)
        raise
    yield from _judged(batch, where)


def requiring_fields(
    records: Iterator[Record], where: str, more: Iterable[Record]
) -> Iterator[Record]:
    """Yield a file's records, and raise if they and `more` all lack a field of `where`."""
    unseen, present = [".".join(path) for path in paths_required(where)], list[str]()

    def look_in(record: Record) -> None:
        if unseen and record.fields is not None:
            unseen[:] = (name for name in unseen if not _has(record, name))
            present[:] = present or record.names or names_in(record.fields)

    for record in records:
        look_in(record)
        yield record
    for record in takewhile(lambda _: unseen, more if unseen else ()):
        look_in(record)
    if unseen and present:
        raise FileFault(
            f'has no record with the field "{unseen[0]}" (it has: {shown_names(present)}).\n'
            f"Correct `where`, or if a file may lack the field, write `coalesce({unseen[0]}, 0)`."
        )


def _has(record: Record, name: str) -> bool:
    return any(f"{n}.".startswith(f"{name}.") for n in record.names) or has(record.fields, name)


def _size_of(value: Any) -> int:
    if isinstance(value, dict | list):
        inner = chain(value, value.values()) if isinstance(value, dict) else value
        return _ITEM_BYTES + sum(map(_size_of, inner))
    return _ITEM_BYTES + (len(value) if isinstance(value, str | bytes) else 0)


def _with_new_names(
    records: Iterator[Record], unseen: list[str]
) -> Iterator[tuple[Record, tuple[str, ...]]]:
    """Pair each record with the wanted fields that it is the first to have.

    If the first record lacks any of them, its own field names are added, for the error message.
    """
    is_first = True
    for record in records:
        names = []
        if unseen and record.fields is not None:
            names = [name for name in unseen if _has(record, name)]
            if (unseen := [name for name in unseen if name not in names]) and is_first:
                names += (record.names or names_in(record.fields))[:NAMES_SHOWN]
            is_first = False
        yield record, tuple(names)


def _judged(batch: list[tuple[Record, Values | None]], where: Filter | None) -> Iterator[Record]:
    """Apply `where` to a batch. A record that is filtered out never counts as a bad record."""
    verdicts = iter(where.verdicts([v for _, v in batch if v is not None]) if where else ())
    for record, values in batch:
        verdict = values is None or next(verdicts)
        if verdict is True:
            yield record
        else:
            problem = verdict or None
            yield record._replace(
                text=b"", gist=None, problem=problem, repaired=False, is_filtered=not problem
            )
