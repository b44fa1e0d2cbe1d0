"""Read a side as `mixed` decided it: its parts, with their tokens fetched from `tokenized`.

A side's parts lie end to end in the order of their documents' keys, so a bucket is both a range of
the side's tokens and a key range of each run. Buckets begin at row boundaries, so only the last has
a tail.
Cost: a document's copies in one phase share a bucket, and are only shuffled within it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pretok_assets.kernels.buckets import BucketGroup
from pretok_assets.kernels.packing import ranges
from pretok_assets.store.exchange import read_buckets
from pretok_assets.store.files import Store
from pretok_assets.store.runs import Run, key_before, read_around, read_range
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tables import KEY, ORIGIN
from pretok_assets.store.tokens import Ints, TokenTable, as_lists

_NUMBERS = [(name, pa.int32()) for name in ("twin", "copy", "offset", "length")]
_DECISION = [("run", pa.string()), ("document", pa.uint64()), *_NUMBERS, ("shuffle", pa.uint64())]
PARTS = pa.schema([KEY, *ORIGIN, *_DECISION])
"""The schema of a run of `mixed`. The key is the offset of the part's first token in its side."""
MAX_PARTS_PER_TASK = 2**19


@dataclass(frozen=True)
class PartGroup(BucketGroup):
    parts: Run
    tokens: int
    row_length: int
    cuts: bool
    """Whether a part is cut at a bucket's end. If not, it goes whole to the bucket it starts in."""

    def read(self, store: Store, schema: pa.Schema, sizes: Sizes) -> Iterator[TokenTable]:
        """Yield each bucket's parts. Their keys give their order, and `extents` their offsets."""
        parts, edges = self._decisions(store)
        parts = parts.sort_by([("run", "ascending"), ("document", "ascending")])
        names, counts = parts["run"].value_counts().flatten()
        stops = np.cumsum(counts.to_numpy())
        own = {
            name: parts[stop - count : stop]
            for name, count, stop in zip(names.to_pylist(), counts.to_pylist(), stops, strict=True)
        }
        # Sorting by checksum spreads the runs that supply many parts among the others.
        runs = sorted((r for r in self.runs if r.data.checksum in own), key=_checksum)
        extended = schema.insert(1, pa.field("offset", pa.int32()))
        extended = extended.insert(1, pa.field("document_tokens", pa.int32()))

        def fetch(run: Run) -> Iterator[pa.RecordBatch]:
            wanted = own[run.data.checksum]
            for some, segments in read_around(store, run, schema, wanted["document"].to_numpy()):
                yield _take(TokenTable.of(segments, schema), wanted[some], extended)

        return read_buckets(store, runs, extended, edges, sizes, fetch)

    def _decisions(self, store: Store) -> tuple[pa.RecordBatch, list[int]]:
        """Return these buckets' parts, keyed by their final order, and each bucket's first key."""
        ends = self._bucket_edges()
        names = ["key", *(name for name, _ in _DECISION)]
        read = read_range(
            store, self.parts, PARTS, key_before(store, self.parts, ends[0]), ends[-1]
        )
        batches = [*read, pa.RecordBatch.from_pylist([], PARTS)]
        parts = pa.concat_batches([batch.select(names) for batch in batches])

        start = parts["key"].to_numpy().astype(np.int64)
        stop = start + parts["length"].to_numpy()
        first = ends.searchsorted(start, "right") - 1
        last = ends.searchsorted(stop - 1, "right") - 1 if self.cuts else first
        part = np.repeat(np.arange(len(parts)), last - first + 1)
        bucket = first[part] + ranges(last - first + 1)
        inside = (bucket >= 0) & (bucket < len(ends) - 1)
        part, bucket = part[inside], bucket[inside]
        before = np.maximum(ends[bucket] - start[part], 0)
        after = np.maximum(stop[part] - ends[bucket + 1], 0) * self.cuts
        # A part that is cut at a bucket's edge stays there, so the cut falls between two rows.
        order = np.lexsort(
            (part, parts["shuffle"].to_numpy()[part], after > 0, before == 0, bucket)
        )

        chosen = parts.take(part[order])
        columns = dict(zip(names, chosen.columns, strict=True)) | {
            "key": np.arange(len(order), dtype=np.uint64),
            "offset": chosen["offset"].to_numpy() + before[order],
            "length": chosen["length"].to_numpy() - (before + after)[order],
        }
        return pa.record_batch(columns), bucket[order].searchsorted(range(len(ends))).tolist()

    def _bucket_edges(self) -> Ints:
        """Return where each bucket starts and the last one stops, as token offsets in the side."""
        rows, total = self.tokens // self.row_length, self.buckets.total
        edges = [
            rows * bucket // total * self.row_length if bucket < total else self.tokens
            for bucket in range(self.buckets.first, self.buckets.stop + 1)
        ]
        return np.array(edges, np.int64)


def _checksum(run: Run) -> str:
    return run.data.checksum


def _take(documents: TokenTable, parts: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    found = documents.records["key"].to_numpy().searchsorted(parts["document"].to_numpy())
    found += parts["twin"].to_numpy()
    offset, length = parts["offset"].to_numpy(), parts["length"].to_numpy()
    records = documents.records.take(found)
    columns = dict(zip(records.column_names, records.columns, strict=True)) | {
        "key": parts["key"],
        "copy": parts["copy"],
        "offset": offset.astype(np.int32),
        "document_tokens": documents.length[found].astype(np.int32),
        "tokens": as_lists(documents.gather(found, offset, length), length),
    }
    return pa.record_batch(columns, schema)


def extents(table: TokenTable) -> tuple[Ints, Ints]:
    """Return each record's offset in its document, and the length of that whole document."""
    if "offset" not in table.records.column_names:
        return np.zeros_like(table.length), table.length
    offset, tokens = (table.records[name].to_numpy() for name in ("offset", "document_tokens"))
    return offset.astype(np.int64), tokens.astype(np.int64)
