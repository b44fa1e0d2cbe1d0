"""Keep the documents that the sample passes over, but that a validation set could still take.

A set is its source's texts with the lowest draws, so it can need only that many from any block.
They are encoded like the sampled ones, and `mixed` drops those that no set takes.
"""

import numpy as np
import pyarrow as pa

from pretok_assets.engine.keys import Draws


class Reserve:
    def __init__(self, texts: int) -> None:
        self._texts, self._highest, self._room = texts, np.uint64(2**64 - 1), 2 * texts
        self._held: list[tuple[pa.RecordBatch, Draws]] = []
        self.documents = self.bytes = 0

    def offer(self, documents: pa.RecordBatch, draws: Draws) -> None:
        self._hold(documents, draws)
        if self.documents > self._room:
            self.lowest()
            self._room = 2 * max(self.documents, self._texts)

    def lowest(self) -> list[pa.RecordBatch]:
        """Let go of all but the lowest texts, and return their documents."""
        held, self._held, self.documents, self.bytes = self._held, [], 0, 0
        if held and len(draws := np.unique(np.concatenate([d for _, d in held]))) > self._texts:
            self._highest = draws[self._texts - 1]
        for each in held:
            self._hold(*each)
        return [documents for documents, _ in self._held]

    def _hold(self, documents: pa.RecordBatch, draws: Draws) -> None:
        if (is_low := draws <= self._highest).any():
            self._held.append((low := documents.filter(is_low), draws[is_low]))
            self.documents, self.bytes = self.documents + len(low), self.bytes + low.nbytes
