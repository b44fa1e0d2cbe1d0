"""Interrupt a thread's work from another thread, at any point where Ctrl-C could.

A call into native code runs to its end first, but nothing is written after it.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

from pretok_assets.errors import PretokError

R = TypeVar("R")
Guard = Callable[[], None]
"""Raises once the work is no longer wanted."""
POLL_SECONDS = 0.2


class WorkersError(PretokError):
    """A failure of the workers rather than of a task, so no other task is tried."""

    @classmethod
    def of_death(cls, advice: str) -> "WorkersError":
        return cls(
            "A worker process died, most often for lack of memory. Finished work is kept: "
            f"run the command again, {advice}."
        )


class _Stop(KeyboardInterrupt):
    """Not an `Exception`, so that no handler mistakes it for bad input."""


def run_guarded(work: Callable[[], R], guard: Guard) -> R:
    """Run `work` while polling `guard`. If `guard` raises, stop the work and raise its error."""
    thread, ended, deciding = threading.get_ident(), threading.Event(), threading.Lock()
    reasons: list[Exception] = []

    def watch() -> None:
        try:
            while not ended.wait(POLL_SECONDS):
                guard()
        except Exception as reason:
            with deciding:
                if not ended.is_set():
                    reasons.append(reason)
                    _raise_in(thread, ctypes.py_object(_Stop))

    guard()
    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            result = work()
        finally:
            with deciding:
                ended.set()
            if reasons:
                _raise_in(thread, None)  # cancel a `_Stop` that has not been delivered yet
    except BaseException:
        if not reasons:
            raise
    if reasons:
        raise reasons[0]
    return result


def _raise_in(thread: int, exception: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)
