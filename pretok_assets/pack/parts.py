"""Read a side as `mixed` decided it: its parts, with their tokens fetched from `tokenized`.

A side's parts are ordered by their progress: how far through its stretch a random token of each
part lies. So a source is spread evenly through the side, even if it has few documents, and so are
the copies of a document. What a bucket takes of a stretch is one range of keys, and so one read
from each run of that source.

Each bucket ends at a row's boundary, and leaves the rest of its last part to the next bucket. So
only the side's last bucket has a tail.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pretok_assets.engine import keys
from pretok_assets.mix.lineups import Stretch
from pretok_assets.pack.buckets import Buckets
from pretok_assets.store.exchange import read_buckets
from pretok_assets.store.files import Store
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run, read_around
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tables import documents_schema
from pretok_assets.store.tokens import Ints, TokenTable, as_lists, edges_of

MAX_PARTS_PER_TASK = 2**22
_COPIED = ("number", "copy", "offset", "length")
_PART = np.dtype([(name, np.int32) for name in ("run", *_COPIED)])
_OF_A_PART = pa.schema(dict.fromkeys(("copy", "offset", "document_tokens"), "int32"))


@dataclass(frozen=True)
class PartGroup:
    buckets: Buckets
    stretches: Paged[Stretch]
    runs: Paged[Run]
    """The runs of `tokenized` of the side's sources."""
    multiple: int
    """A bucket's tokens are a multiple of this. At 1, no part is cut at a bucket's end."""
    seed: int

    def read(self, store: Store, dtype: Any, sizes: Sizes) -> Iterator[TokenTable]:
        """Yield each bucket's parts, in their final order."""
        # Sorting by checksum spreads the runs that supply many parts among the others.
        runs = sorted(self.runs, key=lambda run: run.data.checksum)
        checksums, stretches = pa.array(run.data.checksum for run in runs), list(self.stretches)
        buckets = [
            self._bucket(store, stretches, checksums, number)
            for number in range(self.buckets.first, self.buckets.stop)
        ]
        edges, parts = edges_of(np.array([*map(len, buckets)])).tolist(), np.concatenate(buckets)
        del buckets
        by_run = np.lexsort((parts["number"], parts["run"]))
        wanted = np.split(by_run, np.cumsum(np.bincount(parts["run"], minlength=len(runs))))
        needed = {run: own for run, own in zip(runs, wanted, strict=False) if len(own)}
        stored = documents_schema(dtype)
        schema = pa.schema([*list(stored)[:-1], *_OF_A_PART, stored.field("tokens")])

        def fetch(run: Run) -> Iterator[pa.RecordBatch]:
            own = needed[run]
            numbers = parts["number"][own].astype(np.uint64)
            for some, segments in read_around(store, run, stored, numbers):
                yield _take(TokenTable.of(segments, stored), parts[own[some]], own[some], schema)

        for table in read_buckets(store, list(needed), schema, edges, sizes, fetch):
            yield table.take(np.argsort(table.records["key"].to_numpy()))
            del table  # free this bucket before the next one is read

    def _bucket(
        self, store: Store, stretches: list[Stretch], checksums: pa.Array, number: int
    ) -> NDArray[Any]:
        """A bucket's parts, shuffled."""
        read = list(
            store.each(lambda each: self._around(store, each, checksums, number), stretches)
        )
        before = sum(int(starts[0]) for _, starts, _, _ in read)
        parts, _, progress, shuffle = (np.concatenate(column) for column in zip(*read, strict=True))
        order = np.argsort(progress, kind="stable")
        parts, progress, shuffle = parts[order], progress[order], shuffle[order]

        offsets, total = before + edges_of(parts["length"]), self.buckets.total
        start, stop = offsets[progress.searchsorted([number / total, (number + 1) / total])]
        start -= start % self.multiple
        stop -= stop % self.multiple if number + 1 < total else 0
        head, tail = np.maximum(start - offsets[:-1], 0), np.maximum(offsets[1:] - stop, 0)
        inside = np.flatnonzero(head + tail < parts["length"])
        parts, head, tail = parts[inside], head[inside], tail[inside]
        parts["offset"] += head
        parts["length"] -= head + tail
        # A part that is cut at a bucket's edge stays there, so the cut falls between two rows.
        return np.asarray(parts[np.lexsort((shuffle[inside], tail > 0, head == 0))])

    def _around(
        self, store: Store, stretch: Stretch, checksums: pa.Array, number: int
    ) -> tuple[NDArray[Any], Ints, NDArray[np.float64], keys.Draws]:
        """Read a stretch's parts for a bucket, and all that the bucket before might leave to it.

        With them come their offsets in the stretch, their progress, and a draw for each.
        """
        start, stop = (stretch.tokens * n // self.buckets.total for n in (number, number + 1))
        if start and self.multiple > 1:  # the part at the edge may be this bucket's or the last's
            start = next(stretch.parts(store, start, start + 1))["start"][0].as_py() - self.multiple
        read = pa.concat_batches(list(stretch.parts(store, start, stop + 1)))
        parts, starts = np.empty(len(read), _PART), read["start"].to_numpy()
        parts["run"] = pc.index_in(read["run"], checksums)
        for name in _COPIED:
            parts[name] = read[name]
        source = np.full(len(read), keys.name_hash(stretch.lineup.source), np.uint64)
        token, shuffle = (
            keys.draw(self.seed, decision, source, stretch.start + starts)
            for decision in ("progress", "part")
        )
        within = (token % parts["length"].astype(np.uint64)).astype(np.int64)
        return parts, starts, (starts + within) / stretch.tokens, shuffle


def _take(
    documents: TokenTable, parts: NDArray[Any], order: Ints, schema: pa.Schema
) -> pa.RecordBatch:
    """Copy the parts out of some consecutive documents, so that those can be freed."""
    found = parts["number"] - np.int64(documents.records["key"][0].as_py())
    records, offset, length = documents.records.take(found), parts["offset"], parts["length"]
    columns = dict(zip(records.column_names, records.columns, strict=True)) | {
        "key": order.astype(np.uint64),
        "copy": parts["copy"],
        "offset": offset,
        "document_tokens": documents.length[found].astype(np.int32),
        "tokens": as_lists(documents.gather(found, offset, length), length),
    }
    return pa.record_batch(columns, schema)
