"""The one way to run work in parallel: in this process, in a pool of them, or on Dask."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Protocol, TypeVar

from pretok_assets.errors import PretokError, RecipeError

R = TypeVar("R")
_ERRORS_SHOWN = 3


class Observer(Protocol):
    def progress(self, label: str, done: int, total: int) -> None: ...
    def note(self, message: str) -> None: ...


class Silent:
    def progress(self, label: str, done: int, total: int) -> None:
        pass

    def note(self, message: str) -> None:
        pass


@dataclass(frozen=True)
class Pool:
    executor: Executor | None
    """`None` runs each task in this process."""
    observer: Observer
    processes: int = 0

    def warm_up(self, task: Callable[[], object]) -> None:
        """Start each local process on something that it will need, and do not wait for it."""
        if self.executor:
            with _without_main_module():
                for _ in range(self.processes):
                    self.executor.submit(task)

    def run(self, label: str, tasks: Sequence[Callable[[], R]]) -> list[R]:
        """Run every task. Bad input to one stops no other, so their work is kept for next time."""
        results: dict[int, R] = {}
        errors: dict[int, PretokError] = {}
        if tasks:
            self.observer.progress(label, 0, len(tasks))
        with self._start(tasks) as outcomes:
            for number, outcome in outcomes:
                try:
                    results[number] = outcome()
                except PretokError as error:
                    errors[number] = error
                self.observer.progress(label, len(results), len(tasks))
        if errors:
            raise _combine([errors[number] for number in sorted(errors)])
        return [results[number] for number in range(len(tasks))]

    @contextmanager
    def _start(
        self, tasks: Sequence[Callable[[], R]]
    ) -> Iterator[Iterator[tuple[int, Callable[[], R]]]]:
        if self.executor is None:
            yield enumerate(tasks)
            return
        futures = {}
        try:
            with _without_main_module():
                futures = {self.executor.submit(task): n for n, task in enumerate(tasks)}
            yield ((futures[future], future.result) for future in as_completed(futures))
        except BrokenExecutor:
            raise PretokError(
                "A worker process died, most often for lack of memory. Finished work is kept: "
                "run the command again, with fewer `--workers` if memory is short."
            ) from None
        finally:
            for future in futures:
                future.cancel()


def _combine(errors: list[PretokError]) -> PretokError:
    messages = list(dict.fromkeys(str(error) for error in errors))
    if len(messages) == 1:
        return errors[0]
    hidden = len(messages) - _ERRORS_SHOWN
    more = [f"... and {hidden:,} more like these."] if hidden > 0 else []
    return PretokError("\n".join(messages[:_ERRORS_SHOWN] + more))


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
        with _spawn(workers) as executor:
            yield Pool(executor, observer, workers)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _connect(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
        from distributed.comm import get_address_host
    except ImportError:
        raise RecipeError("`--cluster` needs pretok's `cluster` extra.") from None
    try:
        get_address_host(address)
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise PretokError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


@contextmanager
def _spawn(workers: int) -> Iterator[Executor]:
    spawn = multiprocessing.get_context("spawn")
    lifeline, held_by_parent = spawn.Pipe(duplex=False)
    executor = ProcessPoolExecutor(workers, spawn, _become_worker, (lifeline,))
    try:
        yield executor
    finally:
        held_by_parent.close()
        executor.shutdown(cancel_futures=True)
        lifeline.close()


@contextmanager
def _without_main_module() -> Iterator[None]:
    """A spawned process would run the caller's script again. No task needs anything from it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _become_worker(lifeline: Connection) -> None:
    def follow_parent() -> None:
        lifeline.poll(None)  # returns when the parent closes its end, or dies
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = "1"
    gc.set_threshold(100_000)  # tasks make many small objects, and hardly any cycles
    sys.meta_path.insert(0, _NoPandas())


class _NoPandas:
    """pyarrow imports pandas when it can, which would cost each worker 0.4 s and 45 MB."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pretok's workers do without pandas", name=name)
