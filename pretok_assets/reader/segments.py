"""Find the documents in a batch's rows. The provenance has them, whether or not an EOS ends them.

Cost: a row group of the provenance is read for each row group of tokens, and is not read ahead.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pretok_assets.errors import PretokError
from pretok_assets.reader.steps import Batch
from pretok_assets.store.split import SealedSplit


def segment_ids(
    batch: Mapping[str, Any], split: SealedSplit, latest: Batch | None
) -> NDArray[np.int32]:
    """`latest` is the last batch that was read, which saves reading one of its rows again."""
    ids, numbers = batch["input_ids"], batch["idx"].tolist()
    if numbers and ids[0].tolist() != _stored_row(numbers[0], split, latest):
        raise PretokError(
            f"This batch does not hold row {numbers[0]:,} of {split.name} as it is stored, so its "
            "documents cannot be found.\nGive the loader that the batch came from, and change or "
            "cut the ids only afterwards."
        )
    segments = np.zeros(tuple(ids.shape), np.int32)
    for row, idx in zip(segments, numbers, strict=True):
        (spans,) = split.spans.values(range(idx, idx + 1), "spans")
        for number, span in enumerate(spans, 1):
            row[span["start"] : span["start"] + span["length"]] = number
    return segments


def _stored_row(idx: int, split: SealedSplit, latest: Batch | None) -> Any:
    if latest and idx in latest["idx"]:
        return latest["input_ids"][idx - latest["idx"][0]].tolist()
    return next(iter(split.data.values(range(idx, idx + 1), "input_ids")), None)
