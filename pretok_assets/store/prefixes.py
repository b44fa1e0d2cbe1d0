"""A hash of a split's first rows, which tells whether two builds begin alike.

It is a sum with one term for each row, so it can be continued from the hash of any shorter prefix.
The manifest lists it for a few dozen prefixes, and the provenance has every row's own hash.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

COLUMNS = ("idx", "hash")
_STRETCHES = 64


def listed_prefixes(rows: int, phase_starts: Iterable[int]) -> list[int]:
    even = (rows * number // _STRETCHES for number in range(_STRETCHES + 1))
    return sorted({*even, *phase_starts} - {0})


def hash_prefixes(
    batches: Iterable[pa.RecordBatch], prefixes: Sequence[int], before: str = "0"
) -> dict[int, str]:
    """Hash each prefix from rows in any order. `before` is the hash of earlier rows not given."""
    sums = np.zeros(len(prefixes) + 1, np.uint64)
    sums[0] = int(before, 16)
    for batch in batches:
        idx, hashes = (batch[name].to_numpy() for name in COLUMNS)
        terms = hashes * (2 * idx + 1).astype(np.uint64)
        np.add.at(sums, np.searchsorted(prefixes, idx, "right"), terms)
    return {rows: f"{sum_:016x}" for rows, sum_ in zip(prefixes, sums.cumsum(), strict=False)}


def add(hashes: Iterable[str]) -> str:
    """Combine the partial hashes of one prefix, which several readers computed."""
    return f"{sum(int(each, 16) for each in hashes) % 2**64:016x}"
