"""The one way to overlap requests: map a function over items in order, with threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from pretok_assets.errors import PretokError

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, *, wait: bool = True
) -> Iterator[R]:
    """Yield results and raise errors in the items' order, working at most `threads` items ahead.

    With `wait`, no call is still running once the caller has stopped or failed.
    """
    pool = ThreadPoolExecutor(threads, "pretok")
    pending, remaining, failure = deque[Future[R]](), iter(items), None
    try:
        while True:
            try:
                for item in islice(remaining, threads + 1 - len(pending)):
                    pending.append(pool.submit(function, item))
            except PretokError as error:  # `items` failed: yield the earlier results first
                failure, remaining = error, iter(())
            if not pending:
                break
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait, cancel_futures=True)
    if failure:
        raise failure
