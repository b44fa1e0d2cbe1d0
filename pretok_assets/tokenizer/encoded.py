"""The ids of a batch of texts, as an engine returns them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Encoded:
    """The ids of a batch of texts, end to end, with no BOS or EOS added."""

    ids: NDArray[np.uint32]
    lengths: NDArray[np.int64]
    fallback_reason: str | None = None
    """Why the reference engine did some of the work, if it did."""

    @classmethod
    def of(cls, texts: Sequence[NDArray[np.uint32]], fallback_reason: str | None) -> "Encoded":
        ids = np.concatenate([np.empty(0, np.uint32), *texts])
        return cls(ids, np.array([len(text) for text in texts], np.int64), fallback_reason)

    @property
    def ends(self) -> NDArray[np.int64]:
        return self.lengths.cumsum()

    def lengths_after(
        self, positions: NDArray[np.int64], gains: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Return the texts' lengths after `gains` ids are inserted at `positions` in `ids`."""
        lengths = self.lengths.copy()
        np.add.at(lengths, self.ends.searchsorted(positions, "right"), gains)
        return lengths
