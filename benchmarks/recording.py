"""Run `pretok build` as if there were many workers, and write down how long each part takes.

A few real workers take the tasks in turn, and the driver stands still while one runs. So nothing
that is timed shares the machine with anything else. `many_cores.py` runs this, and replays it.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from replay import START_UP, Step

from pretok_assets import cli
from pretok_assets.engine import pool
from pretok_assets.engine.processes import Processes, spawn

_REAL_WORKERS = 4


class Recorder:
    """Stands in for the pool's workers. A progress report of zero done starts a new batch."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._since = time.monotonic() - time.process_time()  # so that the imports count
        self._batches = [START_UP]
        self._batch_of: dict[Future[Any], int] = {}
        self._used: set[tuple[int, int]] = set()
        self._real: list[Processes] = []

    @contextmanager
    def spawn(self, workers: int) -> Iterator["Recorder"]:
        self._width = workers
        with ExitStack() as stack:
            self._real = [stack.enter_context(spawn(1)) for _ in range(_REAL_WORKERS)]
            yield self

    def progress(self, label: str, done: int, total: int) -> None:
        if not done:
            self._batches.append(label)

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        batch, worker = len(self._batches) - 1, len(self._batch_of) % len(self._real)
        future = self._real[worker].submit(task)
        sent, cpu = time.monotonic(), time.process_time()
        wait([future])
        ended, handing_over = time.monotonic(), time.process_time() - cpu
        seconds = sent - self._since + handing_over, max(0, ended - sent - handing_over)
        is_cold = (batch, worker) not in self._used
        self.steps.append(Step(self._batches[batch], batch, *seconds, is_cold))
        self._since, self._batch_of[future] = ended, batch
        self._used.add((batch, worker))
        return future

    def result(self, future: Future[Any]) -> Any:
        batch, now = self._batch_of[future], time.monotonic()
        self.steps.append(Step(self._batches[batch], batch, now - self._since))
        self._since = now
        return future.result()

    def cancel(self, future: Future[Any]) -> None:
        pass

    def width(self) -> int:
        return self._width


def main(steps: str, *command: str) -> None:
    """Run `pretok` with the arguments in `command`, and write the recording to the file `steps`."""
    recorder = Recorder()
    pool.spawn, pool.Lines.progress = recorder.spawn, recorder.progress
    sys.argv = ["pretok", *command]
    try:
        cli.run()
    finally:
        Path(steps).write_text(json.dumps(recorder.steps))


if __name__ == "__main__":
    main(*sys.argv[1:])
