"""The columns that several stages, or a stage and its checks, have in common."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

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
ORIGIN_SQL = "source, file, line, id, text_hash"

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

KEY = pa.field("key", pa.uint64())

OFFSETS = pa.list_(pa.int32())
TEXTS = pa.schema(
    [
        KEY,
        *ORIGIN,
        ("file_hash", pa.uint64()),
        *((name, pa.string()) for name in ("text", "gist", "original")),
        *((name, OFFSETS) for name in ("written_at", "loss_at")),
        ("excerpts", pa.string()),
    ]
)
"""A block of `sampled_subset`. The key is the document's position in the block."""
RESERVE = "reserve"
"""The `side` of a block whose documents were not sampled, and wait for a validation set."""
TEXT_HASHES = pa.schema([*ORIGIN[-2:], ("said_hash", pa.binary(16)), ("is_sampled", pa.bool_())])
"""Only a conversation has a `said_hash`. A document without an id has its file's name for one."""

STEP_SAMPLE = pa.schema(
    [
        ("files", pa.list_(pa.string())),
        ("lines", pa.list_(pa.int64())),
        ("records", pa.string()),
        ("results", pa.binary()),
    ]
)
"""One call of a `map` step: what it was given, and what it gave."""


def gists_of(texts: pa.RecordBatch) -> pa.Array:
    """What near-duplicates are compared by: each document's gist, or else its text."""
    return pc.coalesce(texts["gist"], texts["original"], texts["text"])


PROVENANCE = pa.schema(
    [("split", pa.string()), ("idx", pa.int64()), ("hash", pa.uint64()), ("spans", pa.list_(SPAN))]
)


def integers(*names: str) -> list[Any]:
    return [pa.field(name, pa.int64()) for name in names]


HISTORY = pa.schema(
    [ORIGIN[-1], ("split", pa.string()), ORIGIN[0], *integers("document_offset", "length")]
)
"""A stretch of a text that was trained on or held out. A `length` of 0 stands for the text."""
DROPPED = pa.schema(
    [*ORIGIN, ("reason", pa.string()), ("evidence", pa.string()), *integers("offset", "length")]
)
"""What a stage dropped of a document: all of it, unless it has an `offset`."""
MASKED = pa.field("masked", OFFSETS)
"""Where each stretch of tokens that is not trained on begins and ends, in a document or a row."""
ROW = [KEY, ("packed_as", pa.int64()), ("hash", pa.uint64())]


def documents_schema(dtype: DTypeLike) -> pa.Schema:
    """A run of `tokenized`, keyed by each document's number in it.

    `eos_in_text` lists where the text itself encoded to EOS.
    """
    return pa.schema([KEY, *ORIGIN, ("eos_in_text", OFFSETS), MASKED, _tokens(dtype)])


def rows_schema(dtype: DTypeLike) -> pa.Schema:
    """A run of `packed`. `packed_as` is the row's bucket times 2^32 plus its ordinal there."""
    return pa.schema(
        [KEY, ("packed_as", pa.int64()), ("spans", pa.list_(SPAN)), MASKED, _tokens(dtype)]
    )


def _tokens(dtype: DTypeLike) -> Any:
    return pa.field("tokens", pa.list_(pa.from_numpy_dtype(np.dtype(dtype))))
