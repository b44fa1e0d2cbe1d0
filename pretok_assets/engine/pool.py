"""The one way to run work in parallel: in this process, in a pool of them, or on Dask."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from pretok_assets.engine.machine import default_workers
from pretok_assets.engine.processes import spawn
from pretok_assets.engine.stopping import POLL_SECONDS, Guard, WorkersError, run_guarded
from pretok_assets.errors import ERRORS_SHOWN, InputError, PretokError, RecipeError
from pretok_assets.store.files import DamagedFileError

R = TypeVar("R")
Task = Callable[[], R]
_SECONDS_BETWEEN_LINES = 10
_TASKS_AHEAD = 64
"""Tasks that are queued beyond two for each worker. An adaptive cluster scales by its queue."""


class Workers(Protocol):
    """Runs tasks. The pool calls only `add_done_callback` on the futures that it returns."""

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
    """Reports progress as an occasional line of text."""

    say: Callable[[str], None]
    warn: Callable[[str], None]
    last: float = field(default_factory=time.monotonic)
    last_line: str = ""

    def progress(self, label: str, done: int, total: int) -> None:
        line = f"{label}: {done:,} of {total:,} done"
        is_due = done == total or time.monotonic() - self.last > _SECONDS_BETWEEN_LINES
        if is_due and line != self.last_line:  # a step may run several rounds of tasks
            self.last, self.last_line = time.monotonic(), line
            self.say(line)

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

    def guarded(self, guard: Guard) -> "Pool":
        """Return a pool with the same workers, which abandons its tasks once `guard` raises."""
        return replace(self, guards=(*self.guards, guard))

    def require_wanted(self) -> None:
        for guard in self.guards:
            guard()

    def warm_up(self, task: Task[object]) -> None:
        """Send a warm-up task for each local worker, and do not wait for it."""
        if self.workers:
            for _ in range(self.processes):
                self.workers.submit(task)

    def run(self, label: str, tasks: Iterable[Task[R]], count: int | None = None) -> list[R]:
        return self.start(label, tasks, count).finish()

    def start(self, label: str, tasks: Iterable[Task[R]], count: int | None = None) -> "Batch[R]":
        """Send the first tasks, and do not wait. If `count` is given, `tasks` is read lazily."""
        self.require_wanted()
        if count is None:
            count = len(tasks := list(tasks))
        batch = Batch(self, label, enumerate(tasks), count)
        if count:
            self.observer.progress(label, 0, count)
            batch.send()
        return batch


@dataclass
class Batch(Generic[R]):
    """Tasks that are under way. They are sent in order, a few ahead."""

    pool: Pool
    label: str
    unsent: Iterator[tuple[int, Task[R]]]
    count: int
    _sent: dict[Any, int] = field(default_factory=dict)
    _finished: SimpleQueue[Any] = field(default_factory=SimpleQueue)

    def send(self) -> None:
        if not (workers := self.pool.workers):
            return
        try:
            room = 2 * workers.width() + _TASKS_AHEAD - len(self._sent)
            for number, task in islice(self.unsent, max(room, 0)):
                self._sent[future := workers.submit(task)] = number
                future.add_done_callback(self._finished.put)
        except BaseException:
            self.close()
            raise

    def finish(self) -> list[R]:
        """Run every task. Bad input in one does not stop the others, whose work is then kept."""
        results: list[Any] = [None] * self.count
        errors: dict[int, PretokError] = {}
        with closing(self):
            for ended, (number, outcome) in enumerate(self._outcomes(), 1):
                try:
                    results[number] = outcome()
                except WorkersError:
                    raise
                except PretokError as error:
                    errors[number] = error
                finally:
                    self.pool.require_wanted()  # a guard's error takes precedence over the task's
                self.pool.observer.progress(self.label, ended - len(errors), self.count)
        if errors:
            raise _combine([errors[number] for number in sorted(errors)])
        return results

    def close(self) -> None:
        """Cancel the tasks that were sent and whose results have not been collected."""
        while self._sent and self.pool.workers:
            self.pool.workers.cancel(self._sent.popitem()[0])

    def _outcomes(self) -> Iterator[tuple[int, Task[R]]]:
        """Yield each task's number, with a function that returns its result or raises its error."""
        workers, guard = self.pool.workers, self.pool.require_wanted
        if workers is None:
            yield from ((n, partial(run_guarded, task, guard)) for n, task in self.unsent)
            return
        while self._sent:
            with suppress(Empty):
                done = self._finished.get(timeout=POLL_SECONDS)
                yield self._sent.pop(done), partial(workers.result, done)
            guard()
            self.send()


def _combine(errors: list[PretokError]) -> PretokError:
    for error in errors:
        if isinstance(error, DamagedFileError):
            # A damaged file may have caused the other errors, so report it alone.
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
