"""The one way to run work in parallel: in this process, in a pool of them, or on Dask."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from pretok_assets.engine.processes import spawn, starting_workers
from pretok_assets.errors import ERRORS_SHOWN, InputError, PretokError, RecipeError
from pretok_assets.store.files import DamagedFileError

R = TypeVar("R")
Task = Callable[[], R]
_SECONDS_BETWEEN_LINES = 10
_DIED = (
    "A worker process died, most often for lack of memory. Finished work is kept: "
    "run the command again"
)


class Observer(Protocol):
    def progress(self, label: str, done: int, total: int) -> None: ...
    def note(self, message: str) -> None: ...


class Silent:
    def progress(self, label: str, done: int, total: int) -> None:
        pass

    def note(self, message: str) -> None:
        pass


@dataclass
class Lines:
    """Progress as a line of text now and then."""

    say: Callable[[str], None]
    warn: Callable[[str], None]
    last: float = field(default_factory=time.monotonic)

    def progress(self, label: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self.last > _SECONDS_BETWEEN_LINES:
            self.last = time.monotonic()
            self.say(f"{label}: {done:,} of {total:,} done")

    def note(self, message: str) -> None:
        self.warn(message)


@dataclass(frozen=True)
class Pool:
    executor: Executor | None
    """`None` runs each task in this process."""
    observer: Observer
    processes: int = 0
    """How many workers are processes of this machine."""

    def warm_up(self, task: Task[object]) -> None:
        """Start this machine's workers on loading what they will need, and do not wait."""
        self._submit([task] * self.processes)

    def _submit(self, tasks: Sequence[Task[R]]) -> list[Future[R]]:
        with _explaining_deaths(), starting_workers():
            return [self.executor.submit(task) for task in tasks] if self.executor else []

    def run(self, label: str, tasks: Sequence[Task[R]]) -> list[R]:
        """Run every task. Bad input to one stops no other, so their work is kept for next time."""
        if not tasks:
            return []
        results: dict[int, R] = {}
        errors: dict[int, PretokError] = {}
        self.observer.progress(label, 0, len(tasks))
        futures = {future: number for number, future in enumerate(self._submit(tasks))}
        finished = ((futures[done], done.result) for done in as_completed(futures))
        try:
            with _explaining_deaths():
                for number, outcome in finished if futures else enumerate(tasks):
                    try:
                        results[number] = outcome()
                    except PretokError as error:
                        errors[number] = error
                    self.observer.progress(label, len(results), len(tasks))
        finally:
            for future in futures:
                future.cancel()
        if errors:
            raise _combine([errors[number] for number in sorted(errors)])
        return [results[number] for number in range(len(tasks))]


@contextmanager
def _explaining_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise PretokError(f"{_DIED}, with fewer `--workers` if memory is short.") from None


def _combine(errors: list[PretokError]) -> PretokError:
    for error in errors:
        if isinstance(error, DamagedFileError):  # the others may only be its effects
            return error
    bad_files = [error.files if isinstance(error, InputError) else () for error in errors]
    if all(bad_files):
        return InputError.of(file for files in bad_files for file in files)
    messages = list(dict.fromkeys(str(error) for error in errors))
    if len(messages) == 1:
        return errors[0]
    hidden = len(messages) - ERRORS_SHOWN
    more = [f"... and {hidden:,} more like these."] if hidden > 0 else []
    kind = InputError if all(isinstance(error, InputError) for error in errors) else PretokError
    return kind("\n".join(messages[:ERRORS_SHOWN] + more))


@contextmanager
def open_pool(workers: int | None, cluster: str | None, observer: Observer) -> Iterator[Pool]:
    if workers is not None and workers < 1:
        raise RecipeError(f"workers: should be at least 1, but is {workers}.")
    if cluster:
        with _connect(cluster) as executor:
            yield Pool(executor, observer)
    elif (workers := workers or usable_cores()) == 1:
        yield Pool(None, observer)
    else:
        with spawn(workers) as executor:
            yield Pool(executor, observer, workers)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _connect(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker
        from distributed.comm.addressing import get_address_host
    except ImportError:
        raise RecipeError("`--cluster` needs pretok's `cluster` extra.") from None
    try:
        get_address_host(address)
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise PretokError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except KilledWorker:
            raise PretokError(f"{_DIED}, with more memory for each Dask worker.") from None
