"""Stop work in this thread from outside it, wherever Ctrl-C could.

A call into a library's native code ends first, but nothing is written after it.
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
    """The workers are at fault and not the task, so no other task is tried."""

    @classmethod
    def of_death(cls, advice: str) -> "WorkersError":
        return cls(
            "A worker process died, most often for lack of memory. Finished work is kept: "
            f"run the command again, {advice}."
        )


class _Stop(KeyboardInterrupt):
    """No code takes this for a fault of its input."""


def run_guarded(work: Callable[[], R], guard: Guard) -> R:
    """Raises what `guard` does, as soon as it does."""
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
                _raise_in(thread, None)  # takes back a stop that has not arrived yet
    except BaseException:
        if not reasons:
            raise
    if reasons:
        raise reasons[0]
    return result


def _raise_in(thread: int, exception: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)
