"""Put records through a source's steps: `where`, those of `steps`, and last the making of the text.

Each step gives one record for each that it gets, and marks those that it drops. So no ordinal
depends on a step. Batches depend on the records alone, so a step always sees the same ones.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from types import MappingProxyType

from pretok_assets.recipe import Source
from pretok_assets.recipe.source import Step, steps_of
from pretok_assets.recipe.where import paths_required
from pretok_assets.sources.composing import Composer, composed
from pretok_assets.sources.expressions import Expression
from pretok_assets.sources.faults import NAMES_SHOWN, FileFault, shown_names
from pretok_assets.sources.fields import (
    fields_in,
    fields_of_repeat,
    fields_to_read,
    has,
    named_by_template,
    names_in,
    save_fields,
    size_of,
    text_field_of,
)
from pretok_assets.sources.mapping import Call, mapped
from pretok_assets.sources.model import Problem, Record

SAMPLE_RECORDS = 32
"""The size of a `map` step's first call, which its check makes again."""
_CALL_RECORDS, _BATCH_RECORDS, _BATCH_BYTES = 256, 4096, 2**22
_REPEAT_BYTES = 2000
"""These go with each document through the sorts of `mixed`."""
_Apply = Callable[[list[Record]], Iterator[Record]]


def shaped(
    records: Iterator[Record],
    source: Source,
    composer: Composer | None,
    max_bytes: int,
    calls: Mapping[str, Call] = MappingProxyType({}),
) -> Iterator[Record]:
    """`calls` has an entry for each `map` step."""
    if not fields_to_read(source):
        return records
    for step in steps_of(source):
        if step.where:
            records = _noting_fields(records, fields_in(step.where))
            apply = partial(_filtered, step, Expression(step.where))
            records = _applied(apply, records, _BATCH_RECORDS, _BATCH_RECORDS)
        else:
            apply = partial(mapped, source, step.name, calls[step.name])
            records = _applied(apply, records, SAMPLE_RECORDS, _CALL_RECORDS)
    of_repeat = fields_of_repeat(source)
    records = _noting_fields(records, [*named_by_template(source), *of_repeat])
    if text_field_of(source) is None:
        records = (
            r if r.fields is None else composed(r, source, composer, max_bytes) for r in records
        )
    return (_finished(record, of_repeat) for record in records)


def _applied(apply: _Apply, records: Iterator[Record], first: int, later: int) -> Iterator[Record]:
    """Apply a step to batches of the records that are left, `first` of them and then `later`."""
    most = first
    while True:
        batch, left, size = list[Record](), list[int](), 0
        for record in records:
            if record.fields is not None and not record.dropped_as:
                left.append(len(batch))
            batch.append(record)
            size += size_of(record)
            if len(left) == most or len(batch) == _BATCH_RECORDS or size >= _BATCH_BYTES:
                break
        if not batch:
            return
        if left:
            most = later
            for number, record in zip(left, apply([batch[n] for n in left]), strict=True):
                batch[number] = record
        yield from batch


def _filtered(step: Step, where: Expression, records: list[Record]) -> Iterator[Record]:
    verdicts = where.results([where.values_in(record.fields or {}) for record in records])
    for record, verdict in zip(records, verdicts, strict=True):
        if not isinstance(verdict, Problem):
            yield record if verdict else record._replace(dropped_as=step.ledger_item)
        elif step.name:
            detail = f"makes the step {step.name} {verdict.detail}"
            yield record.failed(Problem(f"{step.name}_failed", detail))
        else:
            yield record.failed(Problem("where_failed", f"makes `where` {verdict.detail}"))


def _finished(record: Record, of_repeat: list[str]) -> Record:
    """A record that was dropped never counts as a bad one."""
    if record.dropped_as:
        dropped = {"dropped_text": record.text, "text": b"", "repaired": False}
        return record._replace(fields=None, problem=None, **dropped)  # type: ignore[arg-type]
    saved = save_fields(record.fields, of_repeat) if of_repeat and record.fields else ""
    if len(saved) > _REPEAT_BYTES and record.text:
        detail = (
            f"has over {_REPEAT_BYTES:,} bytes in the fields that `repeat` names.\n"
            "Use `tokens` for the length, or work out a score in a step and name that."
        )
        return record.failed(Problem("repeat_failed", detail))
    return record._replace(fields=None, repeat_fields=saved)


def requiring_fields(
    records: Iterator[Record], source: Source, more: Callable[[], Iterable[Record]]
) -> Iterator[Record]:
    """Yield a file's records, and raise if they and `more` all lack a field that a `where` needs.

    A `where` after a `map` is not asked, since the `map` may add the field.
    """
    filters = takewhile(bool, (step.where for step in steps_of(source)))
    unseen = [".".join(path) for where in filters for path in paths_required(where)]
    present: list[str] = []

    def look_in(record: Record) -> Record:
        if unseen and record.fields is not None:
            unseen[:] = (name for name in unseen if not _has(record, name))
            present[:] = present or record.columns or names_in(record.fields)
        return record

    yield from map(look_in, records) if unseen else records
    for record in takewhile(lambda _: unseen, more() if unseen else ()):
        look_in(record)
    if unseen and present:
        raise FileFault(
            f'has no record with the field "{unseen[0]}" (it has: {shown_names(present)}).\n'
            f"Correct `where`, or if a file may lack the field, write `coalesce({unseen[0]}, 0)`."
        )


def _has(record: Record, name: str) -> bool:
    return any(f"{n}.".startswith(f"{name}.") for n in record.columns) or has(record.fields, name)


def _noting_fields(records: Iterator[Record], unseen: list[str]) -> Iterator[Record]:
    """Note in each record the wanted fields that it is the first to have.

    If the first record lacks any of them, its own fields are noted too, for the error message.
    """
    is_first = True
    for record in records:
        if unseen and record.fields is not None:
            names = [name for name in unseen if _has(record, name)]
            if (unseen := [name for name in unseen if name not in names]) and is_first:
                names += (record.columns or names_in(record.fields))[:NAMES_SHOWN]
            record, is_first = record._replace(noted=(*record.noted, *names)), False
        yield record
