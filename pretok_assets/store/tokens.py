"""Records with their token ids, rearranged without moving a token until it is written.

The ids stay in the buffers that they were read or encoded into, so sorting a bucket costs its
metadata, not a second copy of its tokens.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import DTypeLike, NDArray

from pretok_assets.store.runs import cut

Ints = NDArray[np.int64]
Ids = NDArray[Any]
"""Token ids, in the narrowest type that holds the vocabulary."""


@dataclass(frozen=True)
class TokenTable:
    records: pa.RecordBatch
    """Every column but `tokens`."""
    buffers: Sequence[Ids]
    buffer: Ints
    start: Ints
    length: Ints

    @classmethod
    def of(cls, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Self:
        parts = list(batches) or [pa.RecordBatch.from_pylist([], schema)]
        lists = [part["tokens"] for part in parts]
        # `values` is the whole buffer even if the array is a slice, and the offsets index it.
        offsets = [tokens.offsets.to_numpy().astype(np.int64) for tokens in lists]
        return cls(
            records=pa.concat_batches([part.drop_columns("tokens") for part in parts]),
            buffers=[tokens.values.to_numpy() for tokens in lists],
            buffer=np.repeat(np.arange(len(parts)), [len(part) for part in parts]),
            start=np.concatenate([edges[:-1] for edges in offsets]),
            length=np.concatenate([edges[1:] - edges[:-1] for edges in offsets]),
        )

    def __len__(self) -> int:
        return len(self.length)

    def take(self, indices: Ints) -> Self:
        where = self.buffer[indices], self.start[indices], self.length[indices]
        return type(self)(self.records.take(indices), self.buffers, *where)

    def gather(
        self,
        indices: Ints,
        offsets: Ints | int = 0,
        lengths: Ints | None = None,
        dtype: DTypeLike | None = None,
    ) -> Ids:
        """The ids of these records end to end: whole, or the given part of each."""
        starts = self.start[indices] + offsets
        stops = starts + (self.length[indices] if lengths is None else lengths)
        spans = zip(self.buffer[indices].tolist(), starts.tolist(), stops.tolist(), strict=True)
        buffers = self.buffers
        return np.concatenate(
            [buffers[0][:0], *(buffers[b][i:j] for b, i, j in spans)], dtype=dtype
        )

    def batch(self, start: int, stop: int, dtype: DTypeLike | None = None) -> pa.RecordBatch:
        """Some records, with their `tokens` column back in place."""
        ids = self.gather(np.arange(start, stop), dtype=dtype)
        tokens = as_lists(ids, self.length[start:stop])
        return self.records[start:stop].append_column("tokens", tokens)

    def batches(
        self, batch_tokens: int, dtype: DTypeLike | None = None
    ) -> Iterator[pa.RecordBatch]:
        """All the records, in order."""
        edges = cut(self.length + RECORD_WEIGHT, batch_tokens)
        return (self.batch(start, stop, dtype) for start, stop in pairwise(edges))


RECORD_WEIGHT = 64
"""The size of a record's metadata, in tokens, so that batches of tiny records stay small."""


def as_lists(values: Any, lengths: Ints) -> pa.ListArray:
    return pa.ListArray.from_arrays(edges_of(lengths).astype(np.int32), values)


def edges_of(lengths: Ints) -> Ints:
    edges = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=edges[1:])
    return edges


def flat_ids(tokens: pa.ListArray) -> tuple[Ids, Ints]:
    """A list column as its values and its lengths."""
    edges = tokens.offsets.to_numpy().astype(np.int64)
    return tokens.values.to_numpy()[edges[0] : edges[-1]], edges[1:] - edges[:-1]


def row_hashes(ids: Ids, lengths: Ints) -> NDArray[np.uint64]:
    """A hash of each row's ids as little-endian int32, the form in which they are published."""
    wide = ids.astype("<i4", copy=False).data
    rows = pairwise(edges_of(lengths).tolist())
    return np.array([xxhash.xxh3_64_intdigest(wide[i:j]) for i, j in rows], np.uint64)


def ranges(counts: Ints) -> Ints:
    """Concatenate `arange(count)` for each count."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def is_masked(masked: pa.ListArray, lengths: Ints) -> NDArray[np.bool_]:
    """For the tokens of these records end to end, whether the column `masked` covers each."""
    (offsets, counts), starts = flat_ids(masked), edges_of(lengths)
    runs = np.diff(offsets + np.repeat(starts[:-1], counts), prepend=0, append=starts[-1])
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)
