"""Records from Arrow batches, for Parquet and Arrow files alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import pyarrow as pa

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FileFault, lacks, too_large
from pretok_assets.sources.fields import fields_to_read, text_field_of
from pretok_assets.sources.model import Record

BATCH_BYTES = 1 << 22
BATCH_ROWS = 1024
_TEXT_TYPES = (
    *(pa.string(), pa.large_string(), pa.string_view(), pa.null()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
)


@dataclass(frozen=True)
class Columns:
    """What a source wants of a table. Nested columns are named `a.b`."""

    text: str | None
    id: str | None
    fields: list[str]
    present: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.text, self.id, *self.fields))))


def wanted_columns(schema: pa.Schema, source: Source) -> Columns:
    types = dict(_leaves(schema))
    if (text := text_field_of(source)) is not None:
        _require_text(text, types)
    # A name may be that of a struct, or of a key inside a map.
    fields = [
        leaf
        for leaf in types
        for name in fields_to_read(source)
        if f"{leaf}.".startswith(f"{name}.") or name.startswith(f"{leaf}.")
    ]
    id_ = source.id_field if source.id_field in types else None
    return Columns(text, id_, fields, tuple(types))


def _require_text(name: str, types: dict[str, pa.DataType]) -> None:
    if name not in types:
        raise FileFault(lacks("column", name, types))
    kind = types[name]
    stored = kind.value_type if pa.types.is_dictionary(kind) else kind
    if getattr(stored, "storage_type", stored) not in _TEXT_TYPES:
        raise FileFault(
            f'has {kind} in the column "{name}", not strings.\n'
            "Set `text_field` on this source to a column that holds one document's text."
        )


def batch_rows(rows: int, size: int) -> int:
    return max(1, min(BATCH_ROWS, rows * BATCH_BYTES // max(size, 1)))


def records(
    batches: Iterable[pa.RecordBatch], columns: Columns, source: Source, max_bytes: int, row: int
) -> Iterator[Record]:
    is_shaped = bool(fields_to_read(source))
    for batch in batches:
        table = pa.Table.from_batches([batch])
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        column = dict(zip(table.column_names[::-1], table.columns[::-1], strict=True))
        texts = _texts(column[columns.text], row) if columns.text else [None] * len(batch)
        ids = _ids(column[columns.id]) if columns.id else repeat("")
        fields = _fields(batch, columns.fields) if is_shaped else repeat(None)
        for text, name, own in zip(texts, ids, fields, strict=False):
            record = Record(row, text or b"", name)
            if text and len(text) > max_bytes:
                record = Record(row, b"", name, too_large(max_bytes))
            yield record if own is None else record._replace(fields=own, names=columns.present)
            row += 1


def _fields(batch: pa.RecordBatch, leaves: list[str]) -> list[dict[str, Any]]:
    """The columns that hold these leaves. A 32-bit 0.65 becomes 0.65, and not 0.6499999761."""
    wanted = [
        n for n in batch.column_names if any(f"{leaf}.".startswith(f"{n}.") for leaf in leaves)
    ]
    rows: list[dict[str, Any]] = [{} for _ in range(len(batch))]
    for name in wanted:
        column = batch.column(batch.column_names.index(name))
        column.validate(full=True)
        for wider in (pa.string(), pa.float64()):
            column = column.cast(_replacing_floats(batch.field(name).type, wider))
        try:
            values = column.to_pylist(maps_as_pydicts="lossy")
        except (OverflowError, ValueError):
            values = map(_in_python, column)
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows


def _replacing_floats(kind: pa.DataType, by: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replacing_floats(field.type, by)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_replacing_floats(kind.value_type, by))
    return by if kind == pa.float32() else kind


def _leaves(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def _texts(column: pa.ChunkedArray, row: int) -> list[bytes | None]:
    # Readers trust a file's offsets, and following a corrupt one would crash the process.
    column.validate(full=True)
    data = column.cast(pa.large_binary())
    try:
        data.cast(pa.large_string())
    except pa.ArrowInvalid:
        raise FileFault(f"has text that is not UTF-8 in or after row {row}.") from None
    texts: list[bytes | None] = data.to_pylist()
    return texts


def _ids(column: pa.ChunkedArray) -> list[str]:
    column.validate(full=True)
    try:
        names = column.to_pylist()
    except (OverflowError, ValueError):
        names = map(_in_python, column)
    return [
        "" if name is None else name.hex() if type(name) is bytes else str(name) for name in names
    ]


def _in_python(value: pa.Scalar) -> object:
    """Nothing for a date or time that Python cannot hold, such as DuckDB's `infinity`."""
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        return None
