"""Local worker processes. Each uses one core, starts quickly, and exits when its parent does."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from pretok_assets.engine.stopping import WorkersError
from pretok_assets.io.environment import environment_defaults

_ENVIRONMENT = {
    # Without this, a `tokenize.py` in the current folder would shadow Python's own.
    "PYTHONSAFEPATH": "1",
    "RAYON_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Keep freed memory for the next bucket: touching fresh pages costs more than the work in them.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # allocate fresh memory in huge pages
}


_may_stop = threading.Lock()
"""A worker's main thread holds this lock except during a task, and `follow_parent` takes it before
exiting. Exiting halfway through sending a result would leave the parent waiting for the rest."""


@dataclass(frozen=True)
class Processes:
    executor: ProcessPoolExecutor
    count: int

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        with _explaining_deaths(), _starting_workers():
            return self.executor.submit(_stoppable, task)

    def result(self, future: Future[Any]) -> Any:
        with _explaining_deaths():
            return future.result()

    def cancel(self, future: Future[Any]) -> None:
        # In Python 3.11, a worker's death is passed on to cancelled futures too. That raises
        # before the other workers are stopped, and the process would then never exit.
        future.set_exception = lambda exception: None  # type: ignore[method-assign]
        future.cancel()

    def width(self) -> int:
        return self.count


@contextmanager
def _explaining_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise WorkersError.of_death("with fewer `--workers` if memory is short") from None


@contextmanager
def spawn(workers: int) -> Iterator[Processes]:
    context = multiprocessing.get_context("spawn")
    lifeline, held_by_parent = context.Pipe(duplex=False)
    with _starting_workers():
        executor = ProcessPoolExecutor(workers, context, _become_worker, (lifeline,))
    try:
        yield Processes(executor, workers)
    finally:
        held_by_parent.close()
        executor.shutdown(cancel_futures=True)
        lifeline.close()


@contextmanager
def _starting_workers() -> Iterator[None]:
    """Set up the state that new workers inherit. They are started as tasks are submitted.

    `__main__` is hidden, or they would run the caller's script again. SIGINT is blocked from their
    first moment on, so that only the parent handles Ctrl-C.
    """
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        with environment_defaults(_ENVIRONMENT):
            yield
    finally:
        sys.modules["__main__"] = main
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _become_worker(lifeline: Connection) -> None:
    def follow_parent() -> None:
        lifeline.poll(None)  # returns when the parent closes its end, or dies
        parent = multiprocessing.parent_process()
        while parent and parent.is_alive() and not _may_stop.acquire(timeout=0.05):
            pass
        os._exit(1)

    # Once one worker has gone, the pool ends the others by SIGTERM. A parent may be ignoring that.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _may_stop.acquire()
    threading.Thread(target=follow_parent, daemon=True).start()
    gc.set_threshold(100_000)  # tasks make many small objects, and hardly any cycles
    atexit.register(os._exit, 0)  # tearing down the libraries would take half a second


def _stoppable(task: Callable[[], Any]) -> Any:
    _may_stop.release()
    try:
        return task()
    finally:
        _may_stop.acquire()
