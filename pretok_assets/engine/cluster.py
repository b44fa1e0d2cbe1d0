"""A Dask cluster's workers, as the pool uses them. Losing the scheduler gives one short error."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from distributed import Client, KilledWorker
from distributed.comm.addressing import get_address_host

from pretok_assets.engine.cluster_task import SAME_SOFTWARE, as_call
from pretok_assets.engine.stopping import WorkersError
from pretok_assets.errors import PretokError

CONNECT_SECONDS = 10
_ANSWER_SECONDS = 60
_SECONDS_BETWEEN_COUNTS = 2


class Cluster:
    def __init__(self, client: Client, address: str, note: Callable[[str], None]) -> None:
        self._client, self._address, self._note = client, address, note
        self._run, self._numbers = uuid.uuid4().hex, count()
        self._threads: int | None = None
        self._next_count = 0.0

    def submit(self, task: Callable[[], Any]) -> Any:
        number = next(self._numbers)
        call = as_call(task, key := f"pretok-{self._run}-{number}")
        with self._asking():
            return self._client.submit(pickle.loads, call, key=key, priority=-number)

    def result(self, future: Any) -> Any:
        while future.status != "error":
            # Dask recomputes a result that was lost with its worker, so wait for another worker.
            with self._asking(), suppress(TimeoutError):
                try:
                    return future.result(_ANSWER_SECONDS)
                except Exception:
                    if future.status != "error":
                        raise
            self.width()
        raise _explained(future.exception())

    def cancel(self, future: Any) -> None:
        future.release()

    def width(self) -> int:
        with self._asking():
            if time.monotonic() >= self._next_count:
                threads = sum(self._client.nthreads(callback_timeout=_ANSWER_SECONDS).values())
                if not threads and self._threads != 0:
                    self._note(
                        f"The Dask scheduler at {self._address} has no workers. "
                        "Waiting for one to join."
                    )
                self._threads = threads
                self._next_count = time.monotonic() + _SECONDS_BETWEEN_COUNTS
        return self._threads or 0

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Wrap a request to the scheduler, and turn every sign of its loss into one error."""
        try:
            if self._client.status != "running":
                raise ConnectionError
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise WorkersError(
                f"Lost the Dask scheduler at {self._address}. "
                "Finished work is kept: run the command again once it is back."
            ) from None


def _explained(error: BaseException) -> BaseException:
    if isinstance(error, KilledWorker):
        return WorkersError.of_death("with more memory for each Dask worker")
    if isinstance(error, ImportError):
        return WorkersError(
            f"A Dask worker has another pretok than this machine, or lacks a part of it: {error}.\n"
            + SAME_SOFTWARE
        )
    return error


@contextmanager
def connect(address: str, note: Callable[[str], None]) -> Iterator[Cluster]:
    try:
        get_address_host(address)
        client = Client(address, set_as_default=False, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise PretokError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with _quiet("distributed.client"), client:
        yield Cluster(client, address, note)


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Drop a logger's errors. The client would log a traceback for each attempt to reconnect."""

    def drop(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logging.getLogger(name).addFilter(drop)
    try:
        yield
    finally:
        logging.getLogger(name).removeFilter(drop)
