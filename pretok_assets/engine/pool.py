"""The one way to run work in parallel: in this process, in a pool of them, or on Dask."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from pretok_assets.engine.machine import default_workers
from pretok_assets.engine.processes import spawn
from pretok_assets.engine.stopping import POLL_SECONDS, Guard, WorkersError, run_guarded
from pretok_assets.errors import ERRORS_SHOWN, InputError, PretokError, RecipeError
from pretok_assets.store.files import DamagedFileError

R = TypeVar("R")
Task = Callable[[], R]
_SECONDS_BETWEEN_LINES = 10
_TASKS_AHEAD = 64
"""Sent beyond two for each worker. An adaptive cluster grows by the tasks that wait."""


class Workers(Protocol):
    """Their futures have `add_done_callback`, and are otherwise their own affair."""

    def submit(self, task: Task[Any]) -> Any: ...
    def result(self, future: Any) -> Any: ...
    def cancel(self, future: Any) -> None: ...
    def width(self) -> int:
        """How many tasks can run at once just now."""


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
    workers: Workers | None
    """`None` runs each task in this process."""
    observer: Observer
    processes: int = 0
    """How many workers are processes of this machine."""
    guards: tuple[Guard, ...] = ()

    @property
    def is_cluster(self) -> bool:
        return self.workers is not None and not self.processes

    @property
    def width(self) -> int:
        return self.workers.width() if self.workers else 1

    def guarded(self, guard: Guard) -> "Pool":
        """The same workers, whose tasks are given up as soon as `guard` raises."""
        return replace(self, guards=(*self.guards, guard))

    def require_wanted(self) -> None:
        for guard in self.guards:
            guard()

    def warm_up(self, task: Task[object]) -> None:
        """Start this machine's workers on loading what they will need, and do not wait."""
        if self.workers:
            for _ in range(self.processes):
                self.workers.submit(task)

    def run(self, label: str, tasks: Iterable[Task[R]], count: int | None = None) -> list[R]:
        """Run every task. Bad input to one stops no other, so their work is kept for next time.
        Given their `count`, the tasks are taken only as they are needed."""
        self.require_wanted()
        if count is None:
            count = len(tasks := list(tasks))
        if not count:
            return []
        results: list[Any] = [None] * count
        errors: dict[int, PretokError] = {}
        self.observer.progress(label, 0, count)
        with closing(self._outcomes(tasks)) as outcomes:
            for ended, (number, outcome) in enumerate(outcomes, 1):
                try:
                    results[number] = outcome()
                except WorkersError:
                    raise
                except PretokError as error:
                    errors[number] = error
                finally:
                    self.require_wanted()  # which may be why it failed
                self.observer.progress(label, ended - len(errors), count)
        if errors:
            raise _combine([errors[number] for number in sorted(errors)])
        return results

    def _outcomes(self, tasks: Iterable[Task[R]]) -> Generator[tuple[int, Task[R]], None, None]:
        """Each task's number, and what gives its result. Tasks are sent in order, a few ahead."""
        unsent, workers = enumerate(tasks), self.workers
        if workers is None:
            yield from ((n, partial(run_guarded, task, self.require_wanted)) for n, task in unsent)
            return
        sent: dict[Any, int] = {}
        finished = SimpleQueue[Any]()
        try:
            while True:
                room = 2 * workers.width() + _TASKS_AHEAD - len(sent)
                for number, task in islice(unsent, max(room, 0)):
                    sent[future := workers.submit(task)] = number
                    future.add_done_callback(finished.put)
                if not sent:
                    return
                with suppress(Empty):
                    done = finished.get(timeout=POLL_SECONDS)
                    yield sent.pop(done), partial(workers.result, done)
                self.require_wanted()
        finally:
            for future in sent:
                workers.cancel(future)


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
        try:
            from pretok_assets.engine.cluster import connect
        except ImportError:
            raise RecipeError("`--cluster` needs pretok's `cluster` extra.") from None
        with connect(cluster, observer.note) as remote:
            yield Pool(remote, observer)
    elif (workers := workers or default_workers()) == 1:
        yield Pool(None, observer)
    else:
        with spawn(workers) as processes:
            yield Pool(processes, observer, workers)
