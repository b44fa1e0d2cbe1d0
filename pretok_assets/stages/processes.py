"""Local worker processes: one core each, quick to start, and gone as soon as their parent is."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Keep freed memory for the next bucket: touching fresh pages costs more than the work in them.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # and take what is fresh in huge pages
}


@contextmanager
def spawn(workers: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    lifeline, held_by_parent = context.Pipe(duplex=False)
    executor = ProcessPoolExecutor(workers, context, _become_worker, (lifeline,))
    try:
        yield executor
    finally:
        held_by_parent.close()
        # Or the executor waits for the rest of a result from a worker that has just ended.
        executor._result_queue._writer.close()  # type: ignore[attr-defined]
        executor.shutdown(cancel_futures=True)
        lifeline.close()


@contextmanager
def starting_workers() -> Iterator[None]:
    """Processes start as tasks are submitted, and take what they find around them.

    They would run the caller's script again, of which no task needs anything. And Ctrl-C is
    for the parent to answer, from their first moment on.
    """
    unset = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    os.environ.update(unset)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in unset:
            os.environ.pop(name, None)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _become_worker(lifeline: Connection) -> None:
    def follow_parent() -> None:
        lifeline.poll(None)  # returns when the parent closes its end, or dies
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    gc.set_threshold(100_000)  # tasks make many small objects, and hardly any cycles
    sys.meta_path.insert(0, _NoPandas())


class _NoPandas:
    """pyarrow imports pandas when it can, which would cost each worker 0.4 s and 45 MB."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pretok's workers do without pandas", name=name)
