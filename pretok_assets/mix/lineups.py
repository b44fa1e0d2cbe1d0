"""A lineup is one source's documents for one split, laid end to end in the order of their keys.

It begins again where it ends, and whatever a side takes of a source is one stretch of it. So a
phase, an epoch and a fixed `repeat` are each just a range of token offsets.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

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
LINEUP = pa.schema([KEY, *_DOCUMENT, *integers("rank"), *COPY])
"""One range of keys of a lineup. `key` counts the run's tokens before a document, and `rank` its
documents. `run` and `number` say where the document's tokens are in `tokenized`."""
PARTS = pa.schema([("side", pa.string()), *_DOCUMENT, *integers("copy", "offset", "start")])
"""`offset` is where a part begins in its document, and `start` where it begins in its stretch."""
NOT_MIXED = "not_mixed"
"""Stands for a side in the stretch that no side takes."""
_READ_BYTES = 2**23


def label_of(source: str, split: str) -> str:
    return f"{split}/{source}"


@dataclass(frozen=True)
class Lineup:
    source: str
    split: str
    runs: tuple[Run, ...]
    edges: tuple[int, ...]
    """The offset at which each run begins, and then the number of tokens."""

    @property
    def tokens(self) -> int:
        return self.edges[-1]

    def read(self, store: Store, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Yield the documents that have a token in this range of offsets.

        Their `key`, `rank` and `copy` count from the start of the first epoch.
        """
        ranks, offset = list(accumulate((run.records for run in self.runs), initial=0)), start
        while offset < stop:
            epoch, within = divmod(offset, self.tokens)
            number = bisect_right(self.edges, within) - 1
            run, origin = self.runs[number], epoch * self.tokens + self.edges[number]
            first = key_before(store, run, offset - origin)
            for batch in read_range(store, run, LINEUP, first, stop - origin, _READ_BYTES):
                offsets = origin + batch["key"].to_numpy().astype(np.int64)
                columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                    "key": offsets,
                    "rank": epoch * ranks[-1] + ranks[number] + batch["rank"].to_numpy(),
                    "copy": epoch * batch["copies"].to_numpy().astype(int)
                    + batch["copy"].to_numpy(),
                }
                yield pa.record_batch(columns)[max(0, offsets.searchsorted(start, "right") - 1) :]
            offset = epoch * self.tokens + self.edges[number + 1]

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

        A part is a whole document, unless the stretch begins or ends inside it.
        """
        start, stop = max(start, 0), min(stop, self.tokens)
        for batch in self.lineup.read(store, self.start + start, self.start + stop):
            begins = batch["key"].to_numpy() - self.start
            ends = np.minimum(begins + batch["length"].to_numpy(), self.tokens)
            columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                "side": pa.repeat(self.side, len(batch)),
                "offset": np.maximum(-begins, 0),
                "start": np.maximum(begins, 0),
                "length": ends - np.maximum(begins, 0),
            }
            yield pa.record_batch(columns, PARTS)


def lineups_of(manifests: Iterable[Manifest]) -> Iterator[Lineup]:
    """Join the runs of `mixed`, whose manifests are in the order of their keys."""
    runs = defaultdict(list)
    edges = defaultdict[tuple[str, str], list[int]](lambda: [0])
    for manifest in manifests:
        labelled = {run.side: run for run in manifest.runs}
        for source, split, quantity, item, amount in manifest.ledger.entries:
            if (quantity, item) == ("tokens", "available"):
                runs[source, split].append(labelled[label_of(source, split)])
                edges[source, split].append(edges[source, split][-1] + amount)
    return (Lineup(*name, tuple(runs[name]), tuple(edges[name])) for name in sorted(runs))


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
        if start < lineup.tokens:
            yield Stretch(NOT_MIXED, lineup, start, lineup.tokens - start)
