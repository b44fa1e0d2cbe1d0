"""The columns of every run and table in the store."""

from typing import Any

import numpy as np
import pyarrow as pa

ORIGIN = [
    pa.field("source", pa.string()),
    pa.field("file", pa.string()),
    pa.field("line", pa.int64()),
    pa.field("ordinal", pa.int64()),
    pa.field("id", pa.string()),
    pa.field("text_hash", pa.binary(16)),
]
"""Where a document came from. It travels with the document into every row."""
ORIGIN_NAMES = [field.name for field in ORIGIN]

SPAN = pa.struct(
    [
        *ORIGIN,
        pa.field("copy", pa.int32()),
        pa.field("document_tokens", pa.int32()),
        pa.field("start", pa.int32()),  # in the row
        pa.field("offset", pa.int32()),  # in the document
        pa.field("length", pa.int32()),
        pa.field("eos_in_text", pa.int32()),
    ]
)

_KEY = pa.field("key", pa.uint64())

TEXTS = pa.schema([_KEY, *ORIGIN, ("place", pa.uint64()), ("text", pa.string())])
"""A block of `sampled_subset`. The key is the document's position in the block."""

PROVENANCE = pa.schema(
    [("split", pa.string()), ("idx", pa.int64()), ("hash", pa.uint64()), ("spans", pa.list_(SPAN))]
)


def _integers(*names: str) -> list[Any]:
    return [pa.field(name, pa.int64()) for name in names]


SKIPPED = pa.schema([*ORIGIN[:3], ("reason", pa.string())])
_ID_COUNTS = pa.schema([("item", pa.string()), *_integers("id", "amount")])
_ROW = [_KEY, ("packed_as", pa.int64()), ("hash", pa.uint64())]
FACTS = pa.schema(
    [
        ("split", pa.string()),
        ("path", pa.string()),
        ("position", pa.int64()),
        ("malformed", pa.string()),  # if set, what follows is null
        ("idx", pa.int64()),
        ("hash", pa.uint64()),
        ("filled", pa.int64()),
        ("min_id", pa.int64()),
        ("max_id", pa.int64()),
        ("eos_at", pa.list_(pa.int32())),
        ("bos_at", pa.list_(pa.int32())),
        ("starts", pa.list_(pa.int32())),  # null unless a column marks document boundaries
        ("columns_agree", pa.bool_()),
    ]
)

TABLES = {
    "skipped": SKIPPED,
    "text_hashes": pa.schema(ORIGIN[-1:]),
    "documents": pa.schema(
        [
            _KEY,
            *ORIGIN,
            ("block", pa.string()),
            *_integers("position", "copy", "bytes", "eos_in_text", "bos_in_text"),
            *_integers("tokens", "first_id", "last_id", "max_id"),
            *_integers("eos_ids", "bos_ids", "unknown_ids", "special_ids"),
        ]
    ),
    "ids_in": _ID_COUNTS,
    "ids_out": _ID_COUNTS,
    "packed_rows": pa.schema([*_ROW, *_integers("width", "filled")]),
    "shuffled_rows": pa.schema(
        [*_ROW, ("side", pa.string()), *_integers("bucket", "position"), ("spans", pa.list_(SPAN))]
    ),
    "facts": FACTS,
    "provenance": PROVENANCE,
}
"""The small tables that the stages leave for the checks, by kind."""


def documents_schema(dtype: type[np.generic]) -> pa.Schema:
    """A run of `tokenized`. `eos_in_text` lists where the text itself encoded to EOS."""
    copy, eos_in_text = ("copy", pa.int32()), ("eos_in_text", pa.list_(pa.int32()))
    return pa.schema([_KEY, *ORIGIN, copy, eos_in_text, _tokens(dtype)])


def rows_schema(dtype: type[np.generic]) -> pa.Schema:
    """A run of `packed` or of `shuffled_shards`.

    `packed_as` is the row's bucket times 2^32 plus its ordinal there. In `shuffled_shards` the
    key is the row's position in its run.
    """
    return pa.schema([_KEY, ("packed_as", pa.int64()), ("spans", pa.list_(SPAN)), _tokens(dtype)])


def _tokens(dtype: type[np.generic]) -> Any:
    return pa.field("tokens", pa.list_(pa.from_numpy_dtype(dtype)))
