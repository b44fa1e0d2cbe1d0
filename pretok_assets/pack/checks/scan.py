"""Read a published Parquet file once, and reduce each row to the facts that the checks need.

A build and `pretok verify` use this same scan. It trusts nothing about the file.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.store.tokens import Ids, Ints, as_lists, row_hashes

_BATCH_TOKENS = 2**20

FACTS = pa.schema(
    [
        ("split", pa.string()),
        ("path", pa.string()),
        ("position", pa.int64()),
        ("malformed", pa.string()),  # if this is set, the columns below are null
        ("idx", pa.int64()),
        ("hash", pa.uint64()),
        ("filled", pa.int64()),
        ("min_id", pa.int64()),
        ("max_id", pa.int64()),
        ("eos_at", pa.list_(pa.int32())),
        ("bos_at", pa.list_(pa.int32())),
        ("starts", pa.list_(pa.int32())),  # null unless a column marks document boundaries
        ("masked", pa.list_(pa.list_(pa.int32()))),  # where tokens without loss start and stop
        ("columns_agree", pa.bool_()),
    ]
)


def scan(
    file: BinaryIO,
    split: str,
    path: str,
    extras: list[str],
    length: int,
    eos_id: int | None,
    bos_id: int | None,
) -> Iterator[pa.RecordBatch]:
    parquet, position = pq.ParquetFile(file, pre_buffer=False), 0
    rows_per_batch = max(1, _BATCH_TOKENS // length)
    for batch in parquet.iter_batches(rows_per_batch, use_threads=False):
        facts: dict[str, Any] = {
            "split": pa.repeat(split, len(batch)),
            "path": pa.repeat(path, len(batch)),
            "position": np.arange(position, position + len(batch)),
        }
        if fault := _malformation(batch, extras, length):
            facts["malformed"] = pa.repeat(fault, len(batch))
        else:
            facts |= _measure(batch, extras, length, eos_id, bos_id)
        position += len(batch)
        columns = [facts.get(field.name, pa.nulls(len(batch), field.type)) for field in FACTS]
        yield pa.record_batch(columns, schema=FACTS)


def _malformation(batch: pa.RecordBatch, extras: list[str], length: int) -> str | None:
    lists = [(n, pa.list_(pa.int8() if n == "attention_mask" else pa.int32())) for n in extras]
    expected = pa.schema([("input_ids", pa.list_(pa.int32())), ("idx", pa.int64()), *lists])
    if not batch.schema.equals(expected):
        found = ", ".join(f"{field.name} {field.type}" for field in batch.schema)
        return f"has the wrong columns: {found}"
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if column.null_count or (name != "idx" and column.flatten().null_count):
            return f"has nulls in {name}"
        widths = np.empty(0) if name == "idx" else np.diff(column.offsets.to_numpy())
        if len(odd := widths[widths != length]):
            return f"has {name} of length {odd[0]}, not {length}"
    return None


def _measure(
    batch: pa.RecordBatch, extras: list[str], length: int, eos_id: int | None, bos_id: int | None
) -> dict[str, Any]:
    columns = {
        name: batch[name].flatten().to_numpy().reshape(-1, length)
        for name in ("input_ids", *extras)
    }
    rows = columns.pop("input_ids")
    widths = filled = np.full(len(rows), length)
    text = rows
    if "attention_mask" in columns:
        filled = np.count_nonzero(columns["attention_mask"], axis=1)
        text = np.where(columns["attention_mask"].astype(bool), rows, rows[:, :1])

    def positions(mask: Ids) -> tuple[Ints, Ints]:
        row, column = np.divmod(np.flatnonzero(mask), length)
        return row[column < filled[row]], column[column < filled[row]]

    def listed(found: tuple[Ints, Ints]) -> pa.ListArray:
        return as_lists(found[1].astype(np.int32), np.bincount(found[0], minlength=len(rows)))

    facts, begins = {}, None
    if "segment_ids" in columns:
        begins = np.diff(columns["segment_ids"], prepend=0) != 0
    elif "position_ids" in columns:
        begins = columns["position_ids"] == 0
    if begins is not None:
        facts["starts"] = listed(positions(begins))
    is_token: Any = np.arange(length) < filled[:, None] if columns else None
    if "labels" in columns:
        is_masked = (columns["labels"] < 0) & is_token
        row, edge = np.nonzero(np.diff(is_masked, prepend=False, append=False))
        pairs = as_lists(edge.astype(np.int32), np.full(len(edge) // 2, 2))
        facts["masked"] = as_lists(pairs, np.bincount(row[::2], minlength=len(rows)))
    agree = np.ones(len(rows), bool)
    for name, found in columns.items():
        on_tokens, on_padding = _expected(name, found, rows, begins)
        agree &= np.where(is_token, found == on_tokens, found == on_padding).all(axis=1)
    for name, id_ in (("eos_at", eos_id), ("bos_at", bos_id)):
        if id_ is not None:
            facts[name] = listed(positions(rows == id_))
    return facts | {
        "idx": batch["idx"],
        "hash": row_hashes(rows.ravel(), widths),
        "filled": filled,
        "min_id": text.min(axis=1).astype(np.int64),
        "max_id": text.max(axis=1).astype(np.int64),
        "columns_agree": agree,
    }


def _expected(name: str, found: Ids, rows: Ids, begins: Any) -> tuple[Any, int]:
    """What a column should hold on a token, and on padding. A position or a segment id is derived
    from the value before it in the row."""
    if name == "attention_mask":
        return 1, 0
    if name == "labels":
        return np.where(found == -100, found, rows), -100
    before = np.pad(found[:, :-1], ((0, 0), (1, 0)))
    return (before + begins if name == "segment_ids" else np.where(begins, 0, before + 1)), 0
