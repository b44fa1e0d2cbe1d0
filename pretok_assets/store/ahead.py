"""Map over reads with threads, a few items ahead of the caller.

The threads never retry, because a waiting thread would keep the process from exiting. The caller
repeats a read that failed in a thread, with retries, and so sees any error in order.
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
            except PretokError as error:  # `items` failed: yield the earlier results first
                failure, remaining = error, iter(())
            if not pending:
                break
            item, future = pending.popleft()
            yield read(item) if future.exception() else future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    if failure:
        raise failure
