"""Apply a `map` step's results to records."""

from collections.abc import Callable, Iterator

from pretok_assets.errors import BadFile, InputError, PretokError
from pretok_assets.recipe import Source
from pretok_assets.sources.fields import as_id, fields_of_text, find, size_of, size_of_value
from pretok_assets.sources.memory import without_memory_limit
from pretok_assets.sources.model import Problem, Record
from pretok_assets.steps.calling import StepFault, call, decode
from pretok_assets.steps.code import Code
from pretok_assets.steps.importing import CannotStart

Call = Callable[[list[Record]], bytes]
"""Gives a step's encoded results for some records."""


def call_step(source: Source, name: str, code: Code, records: list[Record]) -> bytes:
    try:
        with without_memory_limit():
            fields = [record.fields or {} for record in records]
            return call(code, fields, goes_on=source.on_bad_record == "skip")
    except CannotStart as error:
        raise PretokError(f"{source.name}: the step {name} cannot start ({error}).") from None
    except StepFault as fault:
        record, detail = records[fault.args[0]], fault.args[1]
        problem = f"{source.name}: {record.file}, line {record.line}: the step {name} {detail}"
        raise InputError.of([BadFile(source.name, record.file, problem)]) from None


def mapped(source: Source, name: str, results_of: Call, records: list[Record]) -> Iterator[Record]:
    of_text = fields_of_text(source)
    for record, result in zip(records, decode(results_of(records)), strict=True):
        if isinstance(result, str):
            yield record.failed(
                Problem(f"{name}_failed", f"makes the step {name} fail ({result}).")
            )
        elif result:
            old = record.fields or {}
            new = old | result
            is_changed = any(find(old, field) != find(new, field) for field in of_text)
            id_ = find(new, source.id_field)
            yield record._replace(
                id=record.id if id_ is find(old, source.id_field) else as_id(id_),
                fields=new,
                size=size_of(record) + size_of_value(result),
                changed_by=(*record.changed_by, name) if is_changed else record.changed_by,
            )
        else:
            yield record
