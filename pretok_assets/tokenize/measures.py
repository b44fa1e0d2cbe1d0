"""Measure tokens on their way into a run, so that the checks read small tables instead.

Everything here looks at the ids as written, never at what the stage meant to write.
"""

from functools import reduce
from operator import ior

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.store.tokens import Ids, Ints, edges_of, flat_ids
from pretok_assets.tokenizer.resolve import Vocabulary


def measure_documents(batch: pa.RecordBatch, vocabulary: Vocabulary) -> dict[str, Ints]:
    ids, lengths = flat_ids(batch["tokens"])
    edges = edges_of(lengths)
    special = [*vocabulary.special_ids, vocabulary.eos_id, vocabulary.bos_id, vocabulary.unk_id]
    positions = find(ids, {id_ for id_ in special if id_ is not None})
    found, document = ids[positions], edges.searchsorted(positions, "right") - 1

    def count(mask: NDArray[np.bool_]) -> Ints:
        return np.bincount(document[mask], minlength=len(lengths))

    return {
        "tokens": lengths,
        "first_id": ids[edges[:-1]].astype(np.int64),
        "last_id": ids[edges[1:] - 1].astype(np.int64),
        "max_id": np.maximum.reduceat(ids, edges[:-1]).astype(np.int64),
        "eos_ids": count(found == vocabulary.eos_id),
        "bos_ids": count(found == vocabulary.bos_id),
        "unknown_ids": count(found == vocabulary.unk_id),
        "special_ids": count(found != vocabulary.unk_id),
    }


def find(ids: Ids, wanted: set[int]) -> Ints:
    """Return the positions of the wanted ids, with one comparison for each range of such ids."""
    if not wanted:
        return np.empty(0, np.int64)
    ordered = np.array(sorted(wanted), ids.dtype)
    masks = (
        # The ids are unsigned, so one below the range wraps around to a large number.
        ids == run[0] if len(run) == 1 else ids - run[0] < len(run)
        for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    )
    return np.flatnonzero(reduce(ior, masks))
