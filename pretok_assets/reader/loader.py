"""`Loader`, which a trainer loops over in place of a `DataLoader`."""

import logging
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from pretok_assets.errors import PretokError
from pretok_assets.reader.position import Position
from pretok_assets.reader.segments import segment_ids
from pretok_assets.reader.state import place_to_resume, state_at
from pretok_assets.reader.steps import Batch, Steps
from pretok_assets.reader.token_bytes import token_bytes
from pretok_assets.reader.wiring import (
    FRAMEWORKS,
    is_called_from,
    is_in_worker,
    miswired,
    require_one_process,
    require_own_loop,
)
from pretok_assets.store.split import open_split


class _NoSuchStep(PretokError, IndexError):
    pass


class Loader:
    """One rank's batches of a dataset folder or URL, each a dict of NumPy arrays.

    `batch_size` counts the rows of a step on all ranks together. Step `s` is the rows from
    `s * batch_size`, and rank `r` has the `r`th consecutive part of them. A last, short step is
    left out of train, and kept in a held-out split. The next loop begins at `start_step`, and
    later loops at 0.

    `transform(batch, loader)` makes what is handed out. With `num_workers` or `pin_memory`, that
    is done in a PyTorch `DataLoader`, which turns arrays into tensors.

    It opens the newest build, or the one that `DATASET@BUILD` names, and a later build does not
    disturb it.
    """

    def __init__(
        self,
        dataset: str | os.PathLike[str],
        batch_size: int,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        start_step: int = 0,
        split: str = "train",
        transform: Callable[[Batch, "Loader"], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        lacks_rank = rank is None and world_size not in (None, 1)
        self._needs_rank = lacks_rank or (split == "train" and world_size is None)
        batch_size = _integer("batch_size", batch_size, least=1)
        ranks = 1 if world_size is None else _integer("world_size", world_size, least=1)
        if (rank := _integer("rank", rank or 0, least=0)) >= ranks:
            raise PretokError(f"rank is {rank}, but {ranks} ranks are numbered 0 to {ranks - 1}.")
        if batch_size % ranks:
            raise PretokError(
                f"A batch of {batch_size:,} rows cannot be divided among {ranks:,} ranks. "
                "`batch_size` counts the rows on all ranks together."
            )
        self._dataset, self._opened = dataset, open_split(dataset, split)
        self._steps = Steps(self._opened, batch_size, rank, ranks)
        logging.getLogger("pretok").info("Reading %s of the build %s.", split, self.build)
        if not len(self._steps):
            raise PretokError(
                f"{split} has {self._opened.rows:,} rows, which do not fill a batch of "
                f"{batch_size:,}. Give a smaller `batch_size`."
            )
        self._position = Position(self._valid(start_step, len(self._steps)))
        self._transform, self._pin_memory = transform, pin_memory
        self._num_workers = _integer("num_workers", num_workers, least=0)
        self._latest: Batch | None = None
        self._length_was_taken = False

    @property
    def build(self) -> str:
        """The name of the build that is read. Loading a state can change it."""
        return self._steps.split.build

    @property
    def start_step(self) -> int:
        """The first step of the loop that is under way, or else of the next one."""
        return self._position.start_step

    @cached_property
    def token_bytes(self) -> NDArray[np.int64]:
        """Each id's length in bytes, which is 0 for a special token."""
        return token_bytes(self._steps.split)

    def segment_ids(self, batch: Mapping[str, Any]) -> NDArray[np.int32]:
        """Number the documents in each row of a batch from 1, with 0 on padding."""
        return segment_ids(batch, self._steps.split, self._latest)

    def __len__(self) -> int:
        """The number of steps in the whole split, whatever `start_step` is."""
        self._length_was_taken |= is_called_from(*FRAMEWORKS)
        return len(self._steps)

    def __iter__(self) -> Iterator[Any]:
        require_own_loop()
        position = self._position
        first = position.begin_loop()
        if first == len(self._steps) and is_called_from("transformers.trainer"):
            # `Trainer` has begun a new epoch, and would end the run at an empty one.
            first = position.begin_loop()
        try:
            for step, batch in enumerate(self._batches(first), first):
                position.hand_out(step)
                yield batch
        finally:
            position.start_step = 0

    def __getitem__(self, step: int) -> Any:
        step = self._valid(step, len(self._steps) - 1)
        if is_called_from("torch.utils.data"):
            self._position.hand_to_data_loader(step)
        return self._finish(self._steps.read(step))

    def __getitems__(self, steps: list[int]) -> NoReturn:
        """A `DataLoader` with a batch size calls this."""
        raise miswired("A `DataLoader` is making batches out of this loader's batches.")

    def set_epoch(self, epoch: int) -> None:
        """Frameworks call this. It changes nothing, since every epoch has the same order."""
        if is_called_from("accelerate.data_loader"):
            raise miswired("Accelerate's `prepare`, or `Trainer`, is dividing this loader's steps.")

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Return a state that resumes at `step`, or by default after the last batch handed out.

        The state is plain JSON and is the same on every rank. Making it reads no files.
        """
        step = self._position.next_step() if step is None else self._valid(step, len(self._steps))
        return state_at(step, self._steps.split, self._steps.batch_size)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Begin the next loop at a saved state's step.

        If the state is from another build, and this one does not begin with the same rows, the
        loader goes back to the state's build. If this one has `continue_from`, the state that it
        continues leads to step 0.
        """
        split, step = place_to_resume(state, self._dataset, self._opened, self._steps.batch_size)
        steps = replace(self._steps, split=split)
        is_resized = self._length_was_taken and len(steps) != len(self._steps)
        if is_resized or (split.build != self.build and is_in_worker()):
            raise PretokError(
                f"This state needs the build {split.build}, but a framework is set up for the "
                f"{len(self._steps):,} steps of {self.build}.\nOpen the dataset as "
                f"`DATASET@{split.build}`, or load the state before the framework sees the loader."
            )
        self._steps, self._latest = steps, None
        vars(self).pop("token_bytes", None)
        self._position = self._position.replace(self._valid(step, len(self._steps)))

    def _batches(self, first: int) -> Iterable[Any]:
        if not (self._num_workers or self._pin_memory):
            return map(self._finish, self._steps.read_from(first))
        from torch.utils.data import DataLoader

        options = {"num_workers": self._num_workers, "pin_memory": self._pin_memory}
        steps = range(first, len(self._steps))
        return cast(Iterable[Any], DataLoader(steps, None, collate_fn=self._tensors, **options))

    def _tensors(self, step: int) -> Any:
        from torch.utils.data import default_convert

        return default_convert(self._finish(self._steps.read(step)))

    def _finish(self, batch: Batch) -> Any:
        if self._needs_rank:  # only now, since the job's processes may start after the constructor
            require_one_process()
        self._latest = dict(batch)
        return self._transform(batch, self) if self._transform else batch

    def _valid(self, step: int, last: int) -> int:
        if not 0 <= (number := _integer("A step", step)) <= last:
            raise _NoSuchStep(
                f"There is no step {number:,}: {self._opened.name} has steps 0 to "
                f"{len(self._steps) - 1:,} at a batch of {self._steps.batch_size:,}."
            )
        return number


def _integer(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise PretokError(f"{name} should be a whole number, not {value!r}.") from None
    if least is not None and number < least:
        raise PretokError(f"{name} should be at least {least}, not {number}.")
    return number
