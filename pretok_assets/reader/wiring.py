"""Recognize the ways of wiring a loader into a framework that would give the wrong rows.

Frameworks take a loader for a dataset of single rows, and shuffle, batch and divide it again. They
do not tell it so, which is why it looks at who is calling.
"""

import inspect
import os
import sys

from pretok_assets.errors import PretokError

FRAMEWORKS = ("torch.utils.data", "torchdata", "transformers", "lightning", "pytorch_lightning")


def miswired(fault: str) -> PretokError:
    return PretokError(
        f"{fault}\nA loader's steps are already batched, shuffled and divided among the ranks, so "
        "use the loader itself in place of a `DataLoader`:\n"
        "  loader = Loader(dataset, batch_size, rank=rank, world_size=world_size, num_workers=0)\n"
        "  Lightning, Accelerate  return it from `train_dataloader`, or loop over it\n"
        "  transformers' Trainer  return it from `get_train_dataloader`\n"
        "  torchdata              StatefulDataLoader(loader, batch_size=None), with no sampler\n"
        "pretok's docs/guides/frameworks.md shows each in full, and how to evaluate."
    )


def is_called_from(*modules: str) -> bool:
    frame, prefixes = inspect.currentframe(), tuple(f"{module}." for module in modules)
    while frame and not f"{frame.f_globals.get('__name__')}.".startswith(prefixes):
        frame = frame.f_back
    return frame is not None


def is_in_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return bool(data and data.get_worker_info())


def require_own_loop() -> None:
    """Refuse a loop inside an `IterableDataset`, if it would be repeated or divided again."""
    if is_in_worker() or is_called_from("accelerate.data_loader"):
        raise miswired("A `DataLoader`'s worker, or Accelerate, is looping over this loader.")


def require_one_process() -> None:
    """Refuse to read without a rank in a job of several processes."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        processes = distributed.get_world_size()
    else:
        processes = int(os.environ.get("WORLD_SIZE") or 1)
    if processes > 1:
        raise PretokError(
            f"This job has {processes:,} processes, and each would get the same rows.\n"
            "Give the loader both `rank` and `world_size`, counting the data-parallel processes. "
            "If this process should have all the rows, give `world_size=1`."
        )
