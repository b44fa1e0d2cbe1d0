"""Count each id, so that a check can tell that packing lost and changed no token."""

import numpy as np
import pyarrow as pa

from pretok_assets.store.tables import integers
from pretok_assets.store.tokens import Ids

ID_COUNTS = pa.schema([("item", pa.string()), *integers("id", "amount")])
_FITS_IN_CACHE = 2**14


class IdCounts:
    def __init__(self) -> None:
        self._counts = np.zeros(0, np.int64)

    def add(self, ids: Ids) -> None:
        if (lacking := int(ids.max(initial=0)) + 1 - len(self._counts)) > 0:
            self._counts = np.pad(self._counts, (0, lacking))
        # Count in steps, because the ids must be widened to 64 bits to serve as indices.
        for start in range(0, len(ids), _FITS_IN_CACHE):
            np.add.at(self._counts, ids[start : start + _FITS_IN_CACHE].astype(np.intp), 1)

    def as_batch(self, item: str) -> pa.RecordBatch:
        ids = np.flatnonzero(self._counts)
        columns = {"item": pa.repeat(item, len(ids)), "id": ids, "amount": self._counts[ids]}
        return pa.record_batch(columns)
