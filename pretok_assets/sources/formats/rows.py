"""Records from Arrow batches, for Parquet and Arrow files alike."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import pyarrow as pa

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FileFault, too_large
from pretok_assets.sources.fields import fields_to_read
from pretok_assets.sources.formats.columns import Columns
from pretok_assets.sources.model import Record

BATCH_BYTES = 1 << 22
_BATCH_ROWS = 256
"""Rows can be far above their average size, and many can share one stored value."""
_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def rows_per_batch(rows: int, size: int) -> int:
    """How many of these rows make about `BATCH_BYTES`, if they are of their average size."""
    return max(1, min(_BATCH_ROWS, BATCH_BYTES * rows // max(size, 1)))


def records(
    batches: Iterable[pa.RecordBatch], columns: Columns, source: Source, max_bytes: int, row: int
) -> Iterator[Record]:
    """Yield a record for each row, converting only about `BATCH_BYTES` to Python at a time."""
    is_shaped = bool(fields_to_read(source))
    for batch in batches:
        for text, name, own in _in_rows(batch, columns, row):
            record = Record(row, text or b"", name)
            if len(record.text) > max_bytes:
                record = Record(row, b"", name, too_large(max_bytes))
            yield record._replace(fields=own, columns=columns.present) if is_shaped else record
            row += 1


def _in_rows(
    batch: pa.RecordBatch, columns: Columns, row: int
) -> Iterator[tuple[bytes | None, str, dict[str, Any]]]:
    """Yield each row's text, id and named fields."""
    table = pa.Table.from_batches([batch])
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    leaves = dict(zip(table.column_names[::-1], table.columns[::-1], strict=True))
    step = rows_per_batch(len(batch), batch.get_total_buffer_size())
    texts, ids = (
        _parts(leaves[name].chunk(0), step) if name else None for name in (columns.text, columns.id)
    )
    held = _holding(columns.fields, batch.schema, batch.columns)
    named = {name: _parts(column, step) for name, column in held.items()}
    for start in range(0, len(batch), step):
        fields: list[dict[str, Any]] = [{} for _ in range(min(step, len(batch) - start))]
        for name, parts in named.items():
            for own, value in zip(fields, _values(next(parts)), strict=True):
                own[name] = value
        yield from zip(
            _utf8(next(texts), row + start).to_pylist() if texts else repeat(None),
            _ids(next(ids)) if ids else repeat(""),
            fields,
            strict=False,
        )


def _parts(column: pa.Array, rows: int) -> Iterator[pa.Array]:
    """Yield a column in validated parts. Readers trust a file's offsets, and following a corrupt
    one would crash the process."""
    if is_shared := pa.types.is_dictionary(column.type):
        # Every batch has the whole dictionary, so its strings are left to the parts that use them.
        values, kind = column.dictionary, column.type.value_type
        values.view(_AS_BYTES.get(kind, kind)).validate(full=True)
    for start in range(0, len(column), rows):
        part = column.slice(start, rows)
        part = part.dictionary_decode() if is_shared else part
        part.validate(full=True)
        yield part


def _holding(
    leaves: list[str], fields: Iterable[pa.Field], arrays: list[pa.Array], prefix: str = ""
) -> dict[str, pa.Array]:
    """Select the columns that hold these leaves, and drop their structs' other fields."""
    found: dict[str, pa.Array] = {}
    for field, array in zip(fields, arrays, strict=True):
        path = f"{prefix}{field.name}."
        if any(f"{leaf}.".startswith(path) for leaf in leaves):
            inner = {}
            if pa.types.is_struct(field.type):
                inner = _holding(leaves, field.type, array.flatten(), path)
            pruned = (
                pa.StructArray.from_arrays(inner.values(), inner, mask=array.is_null())
                if inner
                else array
            )
            found.setdefault(field.name, pruned)
    return found


def _values(column: pa.Array) -> Iterable[Any]:
    """Convert a column to Python. A float32 goes through text, so 0.65 is not 0.6499999761."""
    kind = column.type
    for wider in (pa.string(), pa.float64()):
        column = column.cast(_replacing_floats(kind, wider))
    try:
        return list(column.to_pylist(maps_as_pydicts="lossy"))
    except (OverflowError, ValueError):
        return map(_in_python, column)


def _replacing_floats(kind: pa.DataType, by: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replacing_floats(field.type, by)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_replacing_floats(kind.value_type, by))
    return by if kind == pa.float32() else kind


def _utf8(column: pa.Array, row: int) -> pa.Array:
    data = column.cast(pa.large_binary())
    try:
        data.cast(pa.large_string())
    except pa.ArrowInvalid:
        raise FileFault(f"has text that is not UTF-8 in or after row {row}.") from None
    return data


def _ids(column: pa.Array) -> list[str]:
    try:
        names = column.to_pylist()
    except (OverflowError, ValueError):
        names = map(_in_python, column)
    return [
        "" if name is None else name.hex() if type(name) is bytes else str(name) for name in names
    ]


def _in_python(value: pa.Scalar) -> object:
    """Convert a scalar, or return None for a time that Python cannot hold, such as `infinity`."""
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        return None
