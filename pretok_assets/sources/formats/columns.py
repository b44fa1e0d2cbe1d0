"""Records from Arrow batches, for Parquet and Arrow files alike."""

from collections.abc import Iterable, Iterator
from itertools import repeat

import pyarrow as pa

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FileFault, lacks, too_large
from pretok_assets.sources.model import Record

BATCH_BYTES = 1 << 22
BATCH_ROWS = 1024
_TEXT_TYPES = (
    *(pa.string(), pa.large_string(), pa.string_view(), pa.null()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
)


def wanted_columns(schema: pa.Schema, source: Source) -> list[str]:
    """The text's column, then the id's if there is one. Nested columns are named `a.b`."""
    types = dict(_leaves(schema))
    if source.text_field not in types:
        raise FileFault(lacks("column", source.text_field, types))
    kind = types[source.text_field]
    stored = kind.value_type if pa.types.is_dictionary(kind) else kind
    if getattr(stored, "storage_type", stored) not in _TEXT_TYPES:
        raise FileFault(
            f'has {kind} in the column "{source.text_field}", not strings.\n'
            "Set `text_field` on this source to a column that holds one document's text."
        )
    return [name for name in (source.text_field, source.id_field) if name in types]


def batch_rows(rows: int, size: int) -> int:
    return max(1, min(BATCH_ROWS, rows * BATCH_BYTES // max(size, 1)))


def records(
    batches: Iterable[pa.RecordBatch], columns: list[str], max_bytes: int, row: int
) -> Iterator[Record]:
    for batch in batches:
        table = pa.Table.from_batches([batch])
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        texts, *ids = (table.column(table.column_names.index(name)) for name in columns)
        names = _ids(ids[0]) if ids else repeat("")
        for text, name in zip(_texts(texts, row), names, strict=False):
            if text and len(text) > max_bytes:
                yield Record(row, b"", name, too_large(max_bytes))
            else:
                yield Record(row, text or b"", name)
            row += 1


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
