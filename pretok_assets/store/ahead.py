"""Map over reads with threads, a few items ahead of the caller.

The threads never wait out a fault, or they would keep the process from exiting. A read that
failed there is made again by the caller, who waits, and who gets any error in its turn.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from pretok_assets.errors import PretokError
from pretok_assets.store.fetching import stop_retrying_in_this_thread

_THREADS = 2

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    threads = ThreadPoolExecutor(_THREADS, "pretok", stop_retrying_in_this_thread)
    pending, remaining, failure = deque[tuple[T, Future[R]]](), iter(items), None
    try:
        while True:
            try:
                for item in islice(remaining, _THREADS + 1 - len(pending)):
                    pending.append((item, threads.submit(read, item)))
            except PretokError as error:  # of `items`: what came before is handed out first
                failure, remaining = error, iter(())
            if not pending:
                break
            item, future = pending.popleft()
            yield read(item) if future.exception() else future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    if failure:
        raise failure
