"""Progress on standard error: a bar per stage on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

from pretok_assets.quality.text import printable
from pretok_assets.stages.pool import Observer

_SECONDS_BETWEEN_LINES = 10


class _Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._bars: dict[str, TaskID] = {}

    def progress(self, label: str, done: int, total: int) -> None:
        if label not in self._bars:
            self._bars[label] = self._progress.add_task(label)
        self._progress.update(self._bars[label], completed=done, total=total)

    def note(self, message: str) -> None:
        self._progress.console.print(printable(message), markup=False, highlight=False, emoji=False)


class _Lines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def progress(self, label: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last > _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            self.note(f"{label}: {done:,} of {total:,} done")

    def note(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def watch() -> Iterator[Observer]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        yield _Bars(progress)
