"""Which columns of a Parquet or Arrow file a source wants."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FileFault, lacks
from pretok_assets.sources.fields import fields_to_read, text_field_of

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
    types, named = dict(_leaves(schema)), fields_to_read(source)
    if (text := text_field_of(source)) is not None:
        _require_text(text, types)
    # A name may be that of a struct, or of a key inside a map.
    fields = [
        leaf
        for leaf in types
        if source.reads_every_field
        or any(f"{leaf}.".startswith(f"{name}.") or name.startswith(f"{leaf}.") for name in named)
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


def _leaves(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type
