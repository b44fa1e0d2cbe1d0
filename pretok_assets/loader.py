"""Hand a trainer its rows, step by step. It needs only NumPy, pyarrow and fsspec.

A step's rows follow from its number alone, so there is nothing to replay when a run resumes, and
nothing that depends on the number of ranks.
"""

import logging
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.errors import PretokError
from pretok_assets.store.dataset import NoSuchBuildError, parse_location
from pretok_assets.store.ranges import Ranges
from pretok_assets.store.split import SealedSplit, open_split

Batch = dict[str, NDArray[Any]]
_STATE_VERSION = 1
_log = logging.getLogger("pretok")


class _NoSuchStep(PretokError, IndexError):
    pass


@dataclass
class _Position:
    start_step: int
    process: int
    """The process that set the position. A copy in any other belongs to a `DataLoader` worker."""
    next_step: int | None = None
    """The step after the last one handed out, or None until a loop has begun."""


class Loader:
    """One rank's batches of a dataset folder or URL, each a dict of NumPy arrays.

    `batch_size` counts the rows of a step on all ranks together. Step `s` is the rows from
    `s * batch_size`, and rank `r` has the `r`th consecutive part of them. A last, short step is
    left out. Each loop over the loader begins at `start_step`.

    It opens the newest build, or the one that `DATASET@BUILD` names, and a later build does not
    disturb it.
    """

    def __init__(
        self,
        dataset: str | os.PathLike[str],
        batch_size: int,
        *,
        rank: int = 0,
        world_size: int = 1,
        start_step: int = 0,
        split: str = "train",
    ) -> None:
        self._batch_size = _integer("batch_size", batch_size, least=1)
        ranks, rank = _integer("world_size", world_size, least=1), _integer("rank", rank, least=0)
        if rank >= ranks:
            raise PretokError(f"rank is {rank}, but {ranks} ranks are numbered 0 to {ranks - 1}.")
        if self._batch_size % ranks:
            raise PretokError(
                f"A batch of {batch_size:,} rows cannot be divided among {ranks:,} ranks. "
                "`batch_size` counts the rows on all ranks together."
            )
        self._own_rows = self._batch_size // ranks
        self._offset = rank * self._own_rows
        self._folder, self._named_build = parse_location(dataset)
        self._split = self._opened = open_split(dataset, split)
        _log.info("Reading %s of the build %s.", split, self.build)
        if not len(self):
            raise PretokError(
                f"{split} has {self._split.rows:,} rows, which do not fill a batch of "
                f"{batch_size:,}. Give this split a smaller `batch_size`."
            )
        self._start_at(start_step)

    @property
    def build(self) -> str:
        """The name of the build that is read. Loading a state can change it."""
        return self._split.build

    @property
    def start_step(self) -> int:
        """The step at which a loop begins, from the constructor or from a loaded state."""
        return self._position.start_step

    def __len__(self) -> int:
        """The number of steps in the whole split, whatever `start_step` is."""
        return self._split.rows // self._batch_size

    def __getitem__(self, step: int) -> Batch:
        step = self._valid(step, len(self) - 1)
        if step < self.start_step:
            self._report_restart(step)
        first = step * self._batch_size + self._offset
        return self._arrays(step, self._split.data.read(range(first, first + self._own_rows)))

    def __iter__(self) -> Iterator[Batch]:
        self._position.next_step = self.start_step
        return self._batches(self._position)

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Return a state that resumes at `step`, or by default after the last batch handed out.

        The state is plain JSON and is the same on every rank. Making it reads no files.
        """
        if step is None and (step := self._position.next_step) is None:
            step = self.start_step
            warnings.warn(
                f"No loop over this loader has begun, so its state is at step {step:,}. Behind a "
                "`DataLoader`, say how far you are, with `state_dict(step=...)`.",
                stacklevel=2,
            )
        step = self._valid(step, len(self))
        prefix_rows = self._split.prefix_covering(step * self._batch_size)
        return {
            "format_version": _STATE_VERSION,
            "build": self._split.build,
            "split": self._split.name,
            "batch_size": self._batch_size,
            "step": step,
            "prefix_rows": prefix_rows,
            "prefix_hash": self._split.prefix_hashes.get(prefix_rows, ""),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at a saved state's step.

        If the state is from another build, and this one does not begin with the same rows, the
        loader goes back to the state's build.
        """
        own = self.state_dict(step=0)
        _require_state(state)
        trained = state["step"] * state["batch_size"]
        for key in ("split", "batch_size"):
            if state[key] != own[key]:
                raise PretokError(
                    f"This state was saved with {key}={state[key]!r}, after {trained:,} rows, "
                    f"and this loader has {key}={own[key]!r}. To change that on purpose, give "
                    "`start_step` instead of a state."
                )
        is_alike = not trained or state["build"] == self._opened.build
        self._split = self._opened if is_alike else self._split_to_resume(state, trained)
        self._start_at(state["step"])

    def _split_to_resume(self, state: Mapping[str, Any], trained: int) -> SealedSplit:
        opened, build, prefix = self._opened, state["build"], state["prefix_rows"]
        saved = f"This state was saved after {trained:,} rows of the build {build}"
        if prefix and opened.begins_with(prefix, state["prefix_hash"]):
            _log.warning("%s. Reading %s, which begins with the same rows.", saved, opened.build)
            return opened
        fault = "does not begin with the same rows" if prefix else "cannot be compared with it"
        conflict = f"{saved}, and the build {opened.build} {fault}"
        advice = "or give `start_step` instead of a state to go on regardless"
        if self._named_build:
            raise PretokError(f"{conflict}.\nOpen the dataset without naming a build, {advice}.")
        try:
            earlier = open_split(f"{self._folder.url}@{build}", opened.name)
        except NoSuchBuildError:
            raise PretokError(
                f"{conflict}. {self._folder.url} does not hold the state's build.\n"
                f"Open a dataset that does, {advice}."
            ) from None
        _log.warning("%s. Reading %s.", conflict, build)
        return earlier

    def _start_at(self, step: int) -> None:
        self._position: _Position = _Position(self._valid(step, len(self)), os.getpid())

    def _valid(self, step: int, last: int) -> int:
        if not 0 <= (number := _integer("A step", step)) <= last:
            raise _NoSuchStep(
                f"There is no step {number:,}: {self._split.name} has steps 0 to "
                f"{len(self) - 1:,} at a batch of {self._batch_size:,}."
            )
        return number

    def _report_restart(self, step: int) -> None:
        """Report a step before `start_step`, as a `DataLoader` without a sampler would ask for."""
        message = (
            f"Step {step:,} was asked of a loader that starts at step {self.start_step:,}. Give "
            "a `DataLoader` `sampler=range(loader.start_step, len(loader))`."
        )
        if os.getpid() != self._position.process:
            raise PretokError(message)
        warnings.warn(message, stacklevel=3)

    def _batches(self, position: _Position) -> Iterator[Batch]:
        size, steps = self._batch_size, range(position.start_step, len(self))
        starts = range(steps.start * size + self._offset, steps.stop * size, size)
        parts = self._split.data.read_ahead(Ranges(starts, self._own_rows))
        for step in steps:
            if position is not self._position:
                raise PretokError("A state was loaded during this loop. Begin a new loop.")
            batch = self._arrays(step, parts)
            position.next_step = step + 1
            yield batch

    def _arrays(self, step: int, parts: Iterable[pa.RecordBatch]) -> Batch:
        """Copy one step's rows out of `parts`, into arrays that the trainer may write to."""
        batch: Batch = {}
        filled = 0
        for part in parts:
            for name, column in zip(part.schema.names, part.columns, strict=True):
                rows = _view(column)
                if not filled:
                    batch[name] = np.empty((self._own_rows, *rows.shape[1:]), rows.dtype)
                batch[name][filled : filled + len(part)] = rows
            if (filled := filled + len(part)) == self._own_rows:
                break
        first = step * self._batch_size + self._offset
        if not np.array_equal(batch.get("idx", ()), np.arange(first, first + self._own_rows)):
            raise PretokError(
                f"The files do not hold row {first:,} where the manifest says. Run `pretok verify`."
            )
        return batch


def _require_state(state: object) -> None:
    match state:
        case {"format_version": int(version)} if version > _STATE_VERSION:
            raise PretokError("This state is of a later version of pretok. Upgrade pretok.")
        case {
            "build": str(),
            "split": str(),
            "batch_size": int(),
            "step": int(),
            "prefix_rows": int(),
            "prefix_hash": str(),
        }:
            return
    raise PretokError("This is not what `Loader.state_dict()` returns.")


def _view(column: pa.Array) -> NDArray[Any]:
    """View a column in NumPy. `to_numpy` would import pandas, which delays the first batch."""
    if pa.types.is_list(column.type):
        return _view(column.flatten()).reshape(len(column), -1)
    dtype = np.dtype(str(column.type))
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def _integer(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise PretokError(f"{name} should be a whole number, not {value!r}.") from None
    if least is not None and number < least:
        raise PretokError(f"{name} should be at least {least}, not {number}.")
    return number
