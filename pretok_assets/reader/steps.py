"""Which rows one rank has at each step, and those rows as arrays.

A step's rows follow from its number alone, so there is nothing to replay when a run resumes, and
nothing that depends on the number of ranks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.errors import PretokError
from pretok_assets.store.ranges import Ranges
from pretok_assets.store.split import SealedSplit, count_steps

Batch = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Steps:
    split: SealedSplit
    batch_size: int
    rank: int
    ranks: int

    def __len__(self) -> int:
        return count_steps(self.split.name, self.split.rows, self.batch_size)

    def read(self, step: int) -> Batch:
        if rows := self._rows(step):
            return _arrays(rows, self.split.data.read(rows))
        last = range(self.split.rows - 1, self.split.rows)  # for the shapes of the columns
        return {name: own[:0] for name, own in _arrays(last, self.split.data.read(last)).items()}

    def read_from(self, start: int) -> Iterator[Batch]:
        """Yield the steps from `start`, while threads read the full ones ahead."""
        size, own_rows = self.batch_size, self.batch_size // self.ranks
        full = self.split.rows // size
        starts = range(start * size + self.rank * own_rows, full * size, size)
        parts = self.split.data.read_ahead(Ranges(starts, own_rows))
        for step in range(start, len(self)):
            yield _arrays(self._rows(step), parts) if step < full else self.read(step)

    def _rows(self, step: int) -> range:
        """Divide a step as evenly as can be. In a short one, a rank may have no rows."""
        first = step * self.batch_size
        size = min(self.batch_size, self.split.rows - first)
        start, stop = (-(-size * rank // self.ranks) for rank in (self.rank, self.rank + 1))
        return range(first + start, first + stop)


def _arrays(rows: range, parts: Iterable[pa.RecordBatch]) -> Batch:
    """Copy these rows out of `parts`, into arrays that the trainer may write to."""
    batch: Batch = {}
    filled = 0
    for part in parts:
        for name, column in zip(part.schema.names, part.columns, strict=True):
            values = _view(column)
            if not filled:
                batch[name] = np.empty((len(rows), *values.shape[1:]), values.dtype)
            batch[name][filled : filled + len(part)] = values
        if (filled := filled + len(part)) == len(rows):
            break
    if not np.array_equal(batch.get("idx", ()), np.arange(rows.start, rows.stop)):
        raise PretokError(
            f"The files do not hold row {rows.start:,} where the manifest says. "
            "Run `pretok verify`."
        )
    return batch


def _view(column: pa.Array) -> NDArray[Any]:
    """View a column in NumPy. `to_numpy` would import pandas, which delays the first batch."""
    if pa.types.is_list(column.type):
        return _view(column.flatten()).reshape(len(column), -1)
    dtype = np.dtype(str(column.type))
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)
