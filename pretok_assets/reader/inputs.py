"""Turn a batch into the arguments with which a transformers model keeps its documents apart.

Eager and SDPA attention find the documents from `position_ids`, but only if there is no
`attention_mask` and no cache. Flash attention needs their ends as well.
"""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pretok_assets.errors import PretokError
from pretok_assets.reader.loader import Loader

_NO_LOSS = -100


def model_inputs(batch: Mapping[str, Any], loader: Loader, device: Any = None) -> dict[str, Any]:
    """Return the arguments for `model(**...)`, with no attention and no loss across documents.

    `batch` is one of the loader's, or some of its rows. The tensors are put on `device`, or else
    where the batch is. A batch with no rows becomes one row of padding, so that its rank can still
    take part in the step.
    """
    import torch

    _require_transformers_5()
    segments = loader.segment_ids(batch)
    ids = torch.as_tensor(batch["input_ids"], dtype=torch.long, device=device)
    labels = torch.as_tensor(batch.get("labels", ids), dtype=torch.long, device=ids.device)
    if not len(ids):
        segments = np.zeros((1, segments.shape[1]), np.int32)
        ids = labels = ids.new_zeros(segments.shape)

    is_first = np.diff(segments, prepend=-1) != 0  # a row's padding counts as one more document
    edges = np.append(np.flatnonzero(is_first), segments.size)
    lengths = np.diff(edges)
    positions = np.arange(segments.size) - np.repeat(edges[:-1], lengths)
    is_masked = torch.as_tensor(is_first | (segments == 0), device=ids.device)
    ends = torch.as_tensor(edges, dtype=torch.int32, device=ids.device)
    inputs = {
        "input_ids": ids,
        "labels": labels.masked_fill(is_masked, _NO_LOSS),
        "position_ids": torch.as_tensor(positions, device=ids.device).view(segments.shape),
        "use_cache": False,
        "cu_seq_lens_q": ends,
        "cu_seq_lens_k": ends,
        "max_length_q": int(lengths.max()),
        "max_length_k": int(lengths.max()),
    }
    if (inputs["labels"] == _NO_LOSS).all():
        inputs["num_items_in_batch"] = 1  # so that the mean loss is 0, and not NaN
    return inputs


def _require_transformers_5() -> None:
    version = getattr(sys.modules.get("transformers"), "__version__", "5")
    if int(version.partition(".")[0]) < 5:
        raise PretokError(
            f"With transformers {version}, attention can cross documents in spite of "
            "`model_inputs`. Upgrade to transformers 5."
        )
