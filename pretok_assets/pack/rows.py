"""Fill a layout's rows with tokens, and give each row the spans that lead back to its text."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.engine import keys
from pretok_assets.pack.packing import Layout
from pretok_assets.store.runs import cut
from pretok_assets.store.tables import ORIGIN_NAMES, SPAN, rows_schema
from pretok_assets.store.tokens import (
    RECORD_WEIGHT,
    Ids,
    Ints,
    TokenTable,
    as_lists,
    edges_of,
    flat_ids,
    ranges,
)


def fill_rows(
    table: TokenTable,
    layout: Layout,
    bucket: int,
    *,
    seed: int,
    row_length: int,
    pad_id: int | None,
    batch_tokens: int,
) -> Iterator[pa.RecordBatch]:
    """The rows, a batch at a time, already in the order of their keys."""
    packed_as = (bucket << 32) + np.arange(layout.rows)
    row_keys = keys.draw(seed, "row", packed_as)
    order = np.argsort(row_keys, kind="stable")
    span_counts = np.bincount(layout.row, minlength=layout.rows)
    first_span, describe = edges_of(span_counts), _SpanMaker(table, layout)
    weights = row_length + RECORD_WEIGHT * span_counts[order]
    for start, stop in pairwise(cut(weights, batch_tokens)):
        rows = order[start:stop]
        spans = np.repeat(first_span[rows], span_counts[rows]) + ranges(span_counts[rows])
        ids = table.gather(layout.document[spans], layout.offset[spans], layout.length[spans])
        lengths = np.add.reduceat(layout.length[spans], edges_of(span_counts[rows])[:-1])
        if pad_id is not None:
            ids, lengths = _pad(ids, lengths, row_length, pad_id)
        columns = [row_keys[rows], packed_as[rows], as_lists(describe(spans), span_counts[rows])]
        columns.append(describe.masked(spans, span_counts[rows]))
        yield pa.record_batch([*columns, as_lists(ids, lengths)], schema=rows_schema(ids.dtype))


def _pad(ids: Ids, lengths: Ints, row_length: int, pad_id: int) -> tuple[Ids, Ints]:
    rows = np.full((len(lengths), row_length), pad_id, ids.dtype)
    rows[np.arange(row_length, dtype=np.int32) < lengths.astype(np.int32)[:, None]] = ids
    return rows.ravel(), np.full(len(lengths), row_length)


class _SpanMaker:
    """Builds the `SPAN` records of a layout's spans, which say where each came from."""

    def __init__(self, table: TokenTable, layout: Layout) -> None:
        part_offset = table.records["offset"].to_numpy()
        self._document_tokens = table.records["document_tokens"].to_numpy().astype(np.int64)
        self._layout, self._offset = layout, layout.offset + part_offset[layout.document]
        self._origins = table.records.select([*ORIGIN_NAMES, "copy"])
        self._masked = table.records["masked"]
        ends = np.cumsum(layout.length)
        self._start = ends - layout.length
        self._start -= self._start[layout.row.searchsorted(layout.row)]
        # With the bucket's documents laid end to end, two binary searches count a span's EOS ids.
        inner, line = table.records["eos_in_text"], edges_of(self._document_tokens)
        eos_at = line[pc.list_parent_indices(inner).to_numpy()] + inner.flatten().to_numpy()
        begins = line[layout.document] + self._offset
        self._eos = eos_at.searchsorted(begins + layout.length) - eos_at.searchsorted(begins)

    def __call__(self, spans: Ints) -> pa.StructArray:
        layout, documents = self._layout, self._layout.document[spans]
        numbers = (
            self._document_tokens[documents],
            self._start[spans],
            self._offset[spans],
            layout.length[spans],
            self._eos[spans],
        )
        columns = [*self._origins.take(documents).columns, *(n.astype(np.int32) for n in numbers)]
        return pa.StructArray.from_arrays(columns, fields=list(SPAN))

    def masked(self, spans: Ints, per_row: Ints) -> pa.ListArray:
        """The rows' column `masked`. A document that has a mask is never cut."""
        offsets, counts = flat_ids(self._masked.take(self._layout.document[spans]))
        moved = offsets + np.repeat(self._start[spans], counts)
        return as_lists(moved.astype(np.int32), np.add.reduceat(counts, edges_of(per_row)[:-1]))
