"""Read rows in their final order: the order from `shuffled_shards`, the tokens from `packed`.

Consecutive rows are one key range of each run of `packed`, so they are read through the exchange.
Memory: one bucket's rows.
Cost: every run is read for each group of buckets, however few of the group's rows are wanted, so a
caller should ask for many at once.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.store.exchange import read_buckets
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Manifest, Table, read_table
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tokens import TokenTable

RunsBySide = Mapping[str, Paged[Run] | Sequence[Run]]


class NumberedBucket(NamedTuple):
    table: Table
    """The bucket's rows in their final order, without their tokens."""
    first_idx: int
    group_size: int
    """How many buckets `shuffled_shards` read together with this one."""

    @property
    def stop_idx(self) -> int:
        return self.first_idx + self.table.rows


def number_buckets(shuffled: Iterable[Manifest], first_idx: int = 0) -> Iterator[NumberedBucket]:
    """Give consecutive `idx` numbers to the rows of the buckets, skipping empty buckets."""
    for manifest in shuffled:
        for table in (table for table in manifest.tables if table.rows):
            yield NumberedBucket(table, first_idx, len(manifest.tables))
            first_idx += table.rows


def count_groups(buckets: Iterable[NumberedBucket]) -> int:
    """How many groups to read these buckets in, so that each read is worth its round trip."""
    return max(1, round(sum(1 / bucket.group_size for bucket in buckets)))


@dataclass(frozen=True)
class RowRange:
    """A range of `idx`, and the buckets that hold it."""

    start: int
    stop: int
    buckets: Sequence[NumberedBucket]

    def part(self, start: int, stop: int) -> "RowRange":
        first, last = (
            bisect_right(self.buckets, idx, key=lambda bucket: bucket.first_idx) - 1
            for idx in (start, stop - 1)
        )
        return RowRange(start, stop, self.buckets[first : last + 1])

    def within(self, bucket: NumberedBucket) -> slice:
        """The positions in a bucket of the rows that are in this range."""
        stop = min(self.stop, bucket.stop_idx)
        return slice(max(self.start - bucket.first_idx, 0), stop - bucket.first_idx)

    def read(
        self, store: Store, packed: RunsBySide, schema: pa.Schema, sizes: Sizes
    ) -> Iterator[TokenTable]:
        """Yield the rows of this range, one bucket at a time."""
        for side, of_side in groupby(self.buckets, lambda bucket: bucket.table.side):
            buckets = list(of_side)
            groups = count_groups(buckets)
            for first, stop in pairwise(len(buckets) * n // groups for n in range(groups + 1)):
                group = buckets[first:stop]
                read = read_buckets(store, packed[side], schema, self._edges(store, group), sizes)
                for bucket in group:
                    yield _arranged(next(read), self._order(store, bucket))

    def _order(self, store: Store, bucket: NumberedBucket) -> pa.Table:
        return _read_order(store, bucket.table)[self.within(bucket)]

    def _edges(self, store: Store, group: Sequence[NumberedBucket]) -> list[int]:
        firsts = store.each(lambda bucket: self._order(store, bucket)["key"][0].as_py(), group)
        return [*firsts, self._order(store, group[-1])["key"][-1].as_py() + 1]


@lru_cache(maxsize=4)
def _read_order(store: Store, table: Table) -> pa.Table:
    return read_table(store, table, ["key", "packed_as"])


def _arranged(rows: TokenTable, order: pa.Table) -> TokenTable:
    """Put the rows in `order`, dropping any that were read only because they share a key."""
    return rows.take(pc.index_in(order["packed_as"], rows.records["packed_as"]).to_numpy())


class RowCursor:
    """Hands out the rows of consecutive tables, any number at a time."""

    def __init__(self, tables: Iterator[TokenTable]) -> None:
        self._tables, self._position = tables, 0
        self._table: TokenTable | None = None

    def take(self, count: int) -> Iterator[pa.RecordBatch]:
        """Yield the next `count` rows, with their ids as int32, the published type."""
        while count:
            self._table = table = self._table or next(self._tables)
            stop = min(self._position + count, len(table))
            batch = table.batch(self._position, stop, "int32")
            count, self._position = count - len(batch), stop % len(table)
            if not self._position:
                self._table = None
            del table  # free this bucket before the next one is read
            yield batch
