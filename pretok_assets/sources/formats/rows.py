"""Records from Arrow batches, for Parquet and Arrow files alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FIELDS, VALUE_BYTES, FileFault, too_large
from pretok_assets.sources.fields import fields_to_read
from pretok_assets.sources.formats.columns import Columns
from pretok_assets.sources.formats.row_sizes import Ints, row_bytes
from pretok_assets.sources.model import Record

BATCH_BYTES = 1 << 22
BATCH_ROWS = 1024


def records(
    batches: Iterable[pa.RecordBatch], columns: Columns, source: Source, max_bytes: int, row: int
) -> Iterator[Record]:
    """Yield a record for each row, converting only about `BATCH_BYTES` to Python at a time."""
    is_shaped = bool(fields_to_read(source))
    for batch in batches:
        for start in range(0, len(batch), BATCH_ROWS):
            rows = _Rows.of(batch.slice(start, BATCH_ROWS), columns)
            text_bytes, other_bytes = rows.sizes()
            what = f"row {row + other_bytes.argmax()} has fields that take"
            FIELDS.require(int(other_bytes.max()), what)
            for first, stop in _stretches(text_bytes + other_bytes):
                is_oversized = stop - first == 1 and text_bytes[first] > max_bytes
                for text, name, own in rows.in_python(first, stop, row, not is_oversized):
                    record = Record(row, text or b"", name)
                    if is_oversized or len(record.text) > max_bytes:
                        record = Record(row, b"", name, too_large(max_bytes))
                    yield (
                        record._replace(fields=own, names=columns.present) if is_shaped else record
                    )
                    row += 1


@dataclass(frozen=True)
class _Rows:
    """The wanted columns of a few rows."""

    count: int
    texts: pa.Array | None
    ids: pa.Array | None
    fields: dict[str, pa.Array]

    @classmethod
    def of(cls, batch: pa.RecordBatch, columns: Columns) -> "_Rows":
        table = pa.Table.from_batches([batch])
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        leaves = dict(zip(table.column_names[::-1], table.columns[::-1], strict=True))
        texts, ids = (
            leaves[name].chunk(0) if name else None for name in (columns.text, columns.id)
        )
        return cls(len(batch), texts, ids, _holding(columns.fields, batch.schema, batch.columns))

    def sizes(self) -> tuple[Ints, Ints]:
        """Return the bytes of each row's text, and of its other fields."""
        none, others = np.zeros(self.count, np.int64), [self.ids, *self.fields.values()]
        for array in (self.texts, *others):
            # Readers trust a file's offsets, and following a corrupt one would crash the process.
            if array is not None:
                array.validate(full=True)
        texts = none if self.texts is None else row_bytes(self.texts) - VALUE_BYTES
        return texts, sum((row_bytes(array) for array in others if array is not None), none)

    def in_python(
        self, first: int, stop: int, row: int, with_text: bool
    ) -> Iterator[tuple[bytes | None, str, dict[str, Any] | None]]:
        texts: list[bytes | None] = [None] * (stop - first)
        if self.texts is not None:
            data = _utf8(self.texts[first:stop], row)
            texts = data.to_pylist() if with_text else texts
        ids = repeat("") if self.ids is None else _ids(self.ids[first:stop])
        fields: list[dict[str, Any]] = [{} for _ in texts]
        for name, column in self.fields.items():
            for own, value in zip(fields, _values(column[first:stop]), strict=True):
                own[name] = value
        return zip(texts, ids, fields, strict=False)


def _stretches(sizes: Ints) -> Iterator[tuple[int, int]]:
    """Ranges of rows, each of at most `BATCH_BYTES` or of one row."""
    ends, first = sizes.cumsum(), 0
    while first < len(sizes):
        fitting = ends.searchsorted(ends[first] - sizes[first] + BATCH_BYTES, "right")
        yield first, (first := max(first + 1, int(fitting)))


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
