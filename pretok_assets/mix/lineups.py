"""A lineup is one source's documents for one split, laid end to end in the order of their keys.

It begins again where it ends, and whatever a side takes of a source is one stretch of it. So a
phase, an epoch and a fixed `repeat` are each just a range of token offsets. If an earlier run is
continued, pass n leaves out the tokens that it trained on more than n times.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pretok_assets.recipe.sides import split_of
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Manifest
from pretok_assets.store.runs import Run, key_before, read_range
from pretok_assets.store.tables import KEY, ORIGIN, integers

_DOCUMENT = [*ORIGIN, ("run", pa.string()), *integers("number", "length")]
COPY = [pa.field("copy", pa.int8()), pa.field("copies", pa.int8())]
"""Which copy of a document this is, of the number that a `repeat` expression gave it."""
LINEUP = pa.schema([KEY, *_DOCUMENT, *integers("offset", "rank"), *COPY])
"""One range of keys of a pass. `key` counts the run's tokens before a part, and `rank` the
documents that have begun by its end. `run` and `number` say where its tokens are in `tokenized`."""
LINED_UP = "lined_up"
"""The ledger item that counts such a run, before the number of its pass."""
PARTS = pa.schema([("side", pa.string()), *_DOCUMENT, *integers("copy", "offset", "start")])
"""`offset` is where a part begins in its document, and `start` where it begins in its stretch."""
NOT_MIXED = "not_mixed"
"""Stands for a side in the stretch that no side takes."""
_READ_BYTES = 2**23


def label_of(source: str, split: str, number: int = 0) -> str:
    return f"{split}/{number}/{source}"


_Range = tuple[Run, int, int]
"""A run of a pass, with its tokens and its documents."""


class Pass(NamedTuple):
    runs: tuple[Run, ...]
    edges: tuple[int, ...]
    """The offset at which each run begins, and then the number of tokens."""
    ranks: tuple[int, ...]
    """The same for documents."""

    @classmethod
    def of(cls, ranges: list[_Range]) -> "Pass":
        runs, *sizes = zip(*ranges, strict=True) if ranges else ((), (), ())
        return cls(runs, *(tuple(accumulate(each, initial=0)) for each in sizes))

    @property
    def tokens(self) -> int:
        return self.edges[-1]


@dataclass(frozen=True)
class Lineup:
    source: str
    split: str
    available: int
    """The tokens of a pass that leaves nothing out."""
    passes: tuple[Pass, ...]
    """The last is repeated without end."""

    @property
    def unseen(self) -> int:
        return self.passes[0].tokens

    def tokens_within(self, passes: Fraction) -> int:
        """How many tokens it takes to reach this many passes, counting the earlier run's."""
        *whole, last = (self._pass(epoch).tokens for epoch in range(int(passes) + 1))
        return sum(whole) + max(0, int(passes % 1 * self.available) - (self.available - last))

    def _pass(self, epoch: int) -> Pass:
        return self.passes[min(epoch, len(self.passes) - 1)]

    def read(self, store: Store, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Yield the parts that have a token in this range of offsets.

        Their `key`, `rank` and `copy` count from the start of the first epoch.
        """
        offset, epoch, before, rank = start, 0, 0, 0
        while offset < stop:
            while offset >= before + (own := self._pass(epoch)).tokens:
                epoch, before, rank = epoch + 1, before + own.tokens, rank + own.ranks[-1]
            number = bisect_right(own.edges, offset - before) - 1
            run, origin = own.runs[number], before + own.edges[number]
            first = key_before(store, run, offset - origin)
            for batch in read_range(store, run, LINEUP, first, stop - origin, _READ_BYTES):
                offsets = origin + batch["key"].to_numpy().astype(np.int64)
                columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                    "key": offsets,
                    "rank": rank + own.ranks[number] + batch["rank"].to_numpy(),
                    "copy": epoch * batch["copies"].to_numpy().astype(int)
                    + batch["copy"].to_numpy(),
                }
                yield pa.record_batch(columns)[max(0, offsets.searchsorted(start, "right") - 1) :]
            offset = before + own.edges[number + 1]

    def document_at(self, store: Store, offset: int) -> dict[str, Any]:
        (batch,) = self.read(store, offset, offset + 1)
        return dict(batch.to_pylist()[0])


@dataclass(frozen=True)
class Stretch:
    side: str
    lineup: Lineup
    start: int
    tokens: int

    def parts(self, store: Store, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Yield the parts that have a token in this range of offsets within the stretch.

        The first and the last are cut where the stretch begins and ends.
        """
        start, stop = max(start, 0), min(stop, self.tokens)
        for batch in self.lineup.read(store, self.start + start, self.start + stop):
            begins = batch["key"].to_numpy() - self.start
            ends = np.minimum(begins + batch["length"].to_numpy(), self.tokens)
            columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                "side": pa.repeat(self.side, len(batch)),
                "offset": batch["offset"].to_numpy() + np.maximum(-begins, 0),
                "start": np.maximum(begins, 0),
                "length": ends - np.maximum(begins, 0),
            }
            yield pa.record_batch(columns, PARTS)


def lineups_of(manifests: Iterable[Manifest]) -> Iterator[Lineup]:
    """Join the runs of `mixed`, whose manifests are in the order of their keys."""
    ranges = defaultdict[tuple[str, str], list[dict[int, _Range]]](list)
    available = Counter[tuple[str, str]]()
    for manifest in manifests:
        labelled = {run.side: run for run in manifest.runs}
        counts = {entry[:4]: entry.amount for entry in manifest.ledger.entries}
        own = defaultdict[tuple[str, str], dict[int, _Range]](dict)
        for source, split, quantity, item, amount in manifest.ledger.entries:
            if (quantity, item) == ("tokens", "available"):
                available[source, split] += amount
                ranges[source, split].append(own[source, split])
            elif quantity == "tokens" and item.startswith(LINED_UP):
                number = int(item.rpartition("_")[2])
                documents = counts.get((source, split, "documents", item), 0)
                own[source, split][number] = (
                    labelled[label_of(source, split, number)],
                    amount,
                    documents,
                )
    return (Lineup(*name, available[name], _passes(ranges[name])) for name in sorted(ranges))


def _passes(ranges: list[dict[int, _Range]]) -> tuple[Pass, ...]:
    """A range has a run only for the passes in which it changes."""
    passes, latest = [], dict[int, _Range]()
    for number in range(1 + max(max(own, default=0) for own in ranges)):
        latest |= {place: own[number] for place, own in enumerate(ranges) if number in own}
        passes.append(Pass.of([latest[place] for place in sorted(latest)]))
    return tuple(passes)


def stretches_of(sides: Sequence[str], manifests: Iterable[Manifest]) -> Iterator[Stretch]:
    """Yield what `mixed` decided. Each phase continues a lineup where the one before it stopped."""
    taken = {
        (source, side): amount
        for manifest in manifests
        for source, side, quantity, item, amount in manifest.ledger.entries
        if (quantity, item) == ("tokens", "mixed")
    }
    for lineup in lineups_of(manifests):
        start = 0
        for side in (side for side in sides if split_of(side) == lineup.split):
            if tokens := taken.get((lineup.source, side)):
                yield Stretch(side, lineup, start, tokens)
                start += tokens
        if start < lineup.unseen:
            yield Stretch(NOT_MIXED, lineup, start, lineup.unseen - start)
