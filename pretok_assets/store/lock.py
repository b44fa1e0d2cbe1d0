"""Let one run write to a store at a time, and make a second wait.

On local disk this is the kernel's lock, which dies with its process. An object store has none,
so there it is a lease: an object created only if absent, and rewritten as a heartbeat. One that
stops changing has lost its owner. No two clocks are ever compared.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count

from filelock import FileLock, Timeout

from pretok_assets.store.files import Store

LOCK = ".pretok-lock"
HEARTBEAT_SECONDS = 3.0
LEASE_SECONDS = 30.0


def lock(store: Store, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
    return (_kernel_lock if store.is_local else _lease)(store, on_wait)


def is_locked(store: Store) -> bool:
    """Whether a live run holds the lock. Of a lease, only time can tell."""
    if (holder := store.read_if_present(LOCK)) is None:
        return False
    if store.is_local:
        with suppress(Timeout), FileLock(store.path(LOCK), blocking=False):
            return False
        return True
    deadline = time.monotonic() + LEASE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 3)
        if (now := store.read_if_present(LOCK)) != holder:
            return now is not None
    return False


@contextmanager
def _kernel_lock(store: Store, on_wait: Callable[[], None]) -> Iterator[None]:
    file_lock = FileLock(store.path(LOCK), thread_local=False)
    try:
        file_lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        file_lock.acquire()
    try:
        yield
    finally:
        file_lock.release()


@contextmanager
def _lease(store: Store, on_wait: Callable[[], None]) -> Iterator[None]:
    owner, released = uuid.uuid4().hex.encode(), threading.Event()
    if not _create(store, owner):
        on_wait()
        _await_lease(store, owner)

    def beat() -> None:
        for number in count():
            if released.wait(HEARTBEAT_SECONDS):
                return
            with suppress(Exception):  # whatever the cause, the lease outlasts several missed beats
                store.fs.pipe_file(store.path(LOCK), b"%s %d" % (owner, number))

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        if (store.read_if_present(LOCK) or b"").startswith(owner):
            store.remove([LOCK])


def _await_lease(store: Store, owner: bytes) -> None:
    seen, since = None, time.monotonic()
    while not _create(store, owner):
        if (holder := store.read_if_present(LOCK)) != seen:
            seen, since = holder, time.monotonic()
        elif time.monotonic() - since > LEASE_SECONDS:
            # Every waiter overwrites the dead lease. Whoever wrote last finds its own name.
            store.fs.pipe_file(store.path(LOCK), owner)
            time.sleep(HEARTBEAT_SECONDS)
            if store.read_if_present(LOCK) == owner:
                return
        time.sleep(HEARTBEAT_SECONDS / 3)


def _create(store: Store, owner: bytes) -> bool:
    with suppress(FileExistsError):
        store.fs.pipe_file(store.path(LOCK), owner, mode="create")
        return True
    return False
