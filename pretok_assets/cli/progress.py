"""Progress on standard error: a bar per stage on a terminal, plain lines anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

from pretok_assets.dataset.text import printable
from pretok_assets.engine.pool import Lines, Observer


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


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def watch() -> Iterator[Observer]:
    if not sys.stderr.isatty():
        yield Lines(_say, _say)
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        yield _Bars(progress)
