"""Call a step on some records, and encode what it changed.

A result is used only as it decodes, so a fresh one and a stored one cannot differ.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

from pretok_assets.errors import PretokError
from pretok_assets.steps.code import Code
from pretok_assets.steps.importing import imported

Fields = dict[str, Any]
Result = Fields | str
"""The fields that a step added or changed or, if it raised an exception, a description of that."""
_Function = Callable[[Any], Any]
_Outcome = Fields | BaseException
_NO_FAULT_OF_A_RECORD = (MemoryError, ImportError, OSError, PretokError)
_ONE_SHAPE = (
    "A step returns a dict of the fields to add or replace. To drop records, return a field, and "
    "test it in a `where` step."
)
_BATCH_SHAPE = "A batched step returns a dict of columns, each with a value for every record."


class StepFault(Exception):
    """Stops the build. Its arguments are a record's number in the call, and the end of the
    sentence "the step ..."."""


def call(code: Code, records: list[Fields], *, goes_on: bool) -> bytes:
    """Encode a `Result` for each record. Unless it `goes_on`, an exception is a `StepFault`."""
    step, results = imported(code), []
    with step.running() as function:
        outcomes = (_together if code.is_batched else _one_by_one)(function, records, 0)
        for number, (record, outcome) in enumerate(zip(records, outcomes, strict=True)):
            if not isinstance(outcome, BaseException):
                results.append(_encoded(number, record, outcome))
            elif isinstance(outcome, _NO_FAULT_OF_A_RECORD):
                raise StepFault(number, f"fails ({step.describe(outcome)}).")
            elif goes_on:
                results.append(
                    msgspec.Raw(_encode(step.describe(outcome).encode(errors="replace").decode()))
                )
            else:
                advice = "Set `on_bad_record: skip` on this source to count such records and go on."
                raise StepFault(number, f"fails ({step.describe(outcome)}).\n{advice}")
    return _encode(results)


def decode(results: bytes) -> list[Result]:
    return list(msgspec.msgpack.decode(results))


def _attempt(function: _Function, given: Any) -> Any:
    try:
        return function(given)
    except (Exception, SystemExit) as error:
        return error


def _one_by_one(function: _Function, records: list[Fields], first: int) -> Iterator[_Outcome]:
    for number, record in enumerate(records, first):
        if not isinstance(outcome := _attempt(function, _copy(record)), Mapping | BaseException):
            raise StepFault(number, f"returns {_kind(outcome)}.\n{_ONE_SHAPE}")
        yield outcome  # type: ignore[misc]


def _copy(value: Any) -> Any:
    """A step may change its record in place. A cell of a CSV file becomes a plain string."""
    if type(value) is dict:
        return {key: _copy(inner) for key, inner in value.items()}
    if type(value) is list:
        return list(map(_copy, value))
    return str(value) if isinstance(value, str) else value


def _together(function: _Function, records: list[Fields], first: int) -> Iterator[_Outcome]:
    try:
        batch = pa.RecordBatch.from_struct_array(pa.array(records))
    except (pa.ArrowException, OverflowError) as error:  # such as an id that is sometimes a number
        if half := len(records) // 2:
            yield from _together(function, records[:half], first)
            yield from _together(function, records[half:], first + half)
        else:
            yield ValueError(f"Arrow cannot hold the record, so it cannot be `batched`: {error}")
        return
    eager = partial(_eagerly, function)
    if not isinstance(outcome := _attempt(eager, batch), BaseException):
        yield from _rows(outcome, batch, first)
        return
    has_culprit = False
    for number in range(len(batch)):
        alone = _attempt(eager, one := batch.slice(number, 1)) if records[1:] else outcome
        has_culprit |= (fails := isinstance(alone, BaseException))
        if not has_culprit and number + 1 == len(batch):
            raise StepFault(
                first,
                f"fails on the batch that starts here ({outcome!r}), but on none of its records "
                "alone.",
            )
        yield from [alone] if fails else _rows(alone, one, first + number)


def _eagerly(function: _Function, batch: pa.RecordBatch) -> Any:
    """A column may be a generator, which runs the user's code only when it is read."""
    if not isinstance(columns := function(batch), Mapping):
        return columns
    return {key: list(v) if isinstance(v, Iterator) else v for key, v in columns.items()}


def _rows(columns: Any, batch: pa.RecordBatch, first: int) -> Iterator[Fields]:
    if isinstance(columns, pa.RecordBatch | pa.Table):
        columns = dict(zip(columns.column_names, columns.columns, strict=True))
    if not isinstance(columns, Mapping):
        raise StepFault(first, f"returns {_kind(columns)}.\n{_BATCH_SHAPE}")
    changed = {}
    for name, column in columns.items():
        is_arrow, values = isinstance(column, pa.Array | pa.ChunkedArray), None
        if is_arrow and name in batch.column_names and column == batch[name]:
            continue
        if not isinstance(column, str | bytes | Mapping | set):
            with suppress(TypeError):
                values = column.to_pylist() if is_arrow else list(column)
        if values is None or len(values) != len(batch):
            found = _kind(column) if values is None else f"{len(values):,} values"
            detail = f"returns {found} as {name!r}, for a batch of {len(batch):,} that starts here."
            raise StepFault(first, f"{detail}\n{_BATCH_SHAPE}")
        changed[name] = values
    return ({name: changed[name][n] for name in changed} for n in range(len(batch)))


def _encoded(number: int, record: Fields, result: Fields) -> msgspec.Raw:
    try:
        changed = {k: v for k, v in result.items() if k not in record or _differs(record[k], v)}
        if not all(isinstance(key, str) for key in changed):
            raise TypeError("a field's name is not a string")
        return msgspec.Raw(_encode(changed))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        kinds = "A value may be text, a number, a boolean or None, or a list or dict of those."
        raise StepFault(number, f"returns what cannot be stored ({error}).\n{kinds}") from None


def _differs(old: Any, new: Any) -> bool:
    with suppress(ValueError, RuntimeError):  # an array or a tensor inside has no truth value
        return not (isinstance(old, type(new)) and old == new)
    return True


def _as_plain(value: Any) -> Any:
    """Convert what NumPy or PyTorch gives."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds {_kind(value)}")
    return value.tolist()


def _kind(value: Any) -> str:
    return "None" if value is None else f"a value of the type {type(value).__name__}"


_encode = msgspec.msgpack.Encoder(enc_hook=_as_plain, decimal_format="number").encode
