"""Let one run write to a store at a time, and make a second wait.

On local disk this is the kernel's lock, which dies with its process. S3 has no locks, so there it
is a lease, which a run can lose while it is still running. No other store can be locked.
"""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from pretok_assets.errors import RecipeError
from pretok_assets.store.files import Store
from pretok_assets.store.lease import Lease
from pretok_assets.store.read_only import ReadOnlyError, ReadOnlyStore

LOCK = ".pretok-lock"


@dataclass(frozen=True)
class LockHandle:
    """Two tests of a lock. Both raise `LostLockError` once another run may have the store."""

    require: Callable[[], None] = lambda: None
    """Makes no request while the lease lasts, so it is cheap to call often."""
    confirm: Callable[[], None] = lambda: None
    """Asks the server. Call it before any write or removal that could undo another run's work."""


def require_lockable(store: Store) -> None:
    if not (store.is_local or store.url.startswith(("s3://", "s3a://"))):
        raise RecipeError(
            f"{store.url} cannot be locked, so two builds could write to it at once.\n"
            "Give `--out` a folder or an s3:// prefix, and copy the finished dataset from there."
        )


@contextmanager
def lock(store: Store, on_wait: Callable[[], None], name: str = LOCK) -> Iterator[LockHandle]:
    with ExitStack() as stack:
        try:
            lock_handle = _take(stack, store, name, on_wait)
        except OSError as error:
            failure = f"Cannot lock {store.url}/{name}: {error.strerror or error}"
            if isinstance(error, PermissionError) or error.errno == errno.EROFS:
                advice = f"This command needs permission to write to {store.url}."
                raise ReadOnlyError(f"{failure}\n{advice}") from None
            raise OSError(failure) from error
        yield lock_handle


def is_locked(store: Store) -> bool:
    """Whether a live run holds the lock."""
    if not store.is_local:
        return Lease(store, LOCK).is_live()
    if store.read_if_present(LOCK) is None:
        return False
    with suppress(Timeout), FileLock(store.path(LOCK), blocking=False):
        return False
    return True


def _take(stack: ExitStack, store: Store, name: str, on_wait: Callable[[], None]) -> LockHandle:
    if isinstance(store, ReadOnlyStore):
        return LockHandle()
    if not store.is_local:
        stack.enter_context((lease := Lease(store, name)).held(on_wait))
        return LockHandle(lease.require, lease.renew)
    if os.path.isdir(store.url) and not os.access(store.url, os.W_OK):
        raise PermissionError("The folder is read-only.")
    file_lock = FileLock(store.path(name), thread_local=False)
    try:
        file_lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        file_lock.acquire()
    stack.callback(file_lock.release)
    return LockHandle()
