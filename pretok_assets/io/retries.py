"""The one way to retry a request: pauses double, unless the server asks for a longer one."""

import errno
import logging
import re
import ssl
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from time import sleep
from typing import TypeVar

_LOGGER = logging.getLogger("pretok")
_GATED = (
    "the dataset is gated. Ask for access on its page on the Hub. Once it is granted, run "
    "`hf auth login` or set HF_TOKEN, with a token of that account that may read gated repositories"
)

may_retry = ContextVar("may_retry", default=True)
"""A thread turns this off if it must never wait."""

T = TypeVar("T")


class TransientError(Exception):
    """A failure that a retry may mend, with the seconds that the server asked us to wait."""

    def __init__(self, reason: str, asked_seconds: int = 0, status: int | None = None) -> None:
        super().__init__(reason)
        self.asked_seconds, self.status = asked_seconds, status


@dataclass(frozen=True)
class Patience:
    attempts: int
    longest_pause_seconds: float
    first_pause_seconds: float = 0.5
    rate_limit_pause_seconds: float = 0.5
    """The first pause after an HTTP 429 that names no time."""
    longest_asked_seconds: float = 600
    """The default outlasts the five-minute window of the Hub's rate limit on reads."""
    busy_seconds: float = 0
    """How long to go on after an HTTP 503, however many attempts that takes."""

    def pause_seconds(self, error: TransientError, attempts: int) -> float:
        is_untold = error.status == 429 and not error.asked_seconds
        first = self.rate_limit_pause_seconds if is_untold else self.first_pause_seconds
        own = min(first * 2.0 ** (attempts - 1), self.longest_pause_seconds)
        return max(own, min(error.asked_seconds, self.longest_asked_seconds))


FOR_SOURCES = Patience(attempts=6, longest_pause_seconds=8, busy_seconds=600)
"""A wrong address should fail soon, but Common Crawl can be busy for ten minutes."""
FOR_DATASETS = Patience(attempts=10, longest_pause_seconds=30)
"""Longer, since a failure stops a training run."""


def retrying(
    request: Callable[[], T],
    classify: Callable[[Exception], Exception],
    patience: Patience,
    action: str,
    note: Callable[[str], None] = _LOGGER.warning,
) -> T:
    """Repeat `request` while `classify` turns its errors into `TransientError`s.

    It gives up with `BlockingIOError`, whose errno is `EAGAIN`. A library's exception may hold
    credentials, so it is not chained to the one that `classify` gives for it.
    """
    attempts, waited_seconds, is_busy = 0, 0.0, False
    while True:
        try:
            return request()
        except Exception as error:
            failure = classify(error)
        if not isinstance(failure, TransientError):
            raise failure
        attempts += 1
        is_busy |= failure.status == 503
        goes_on = attempts < patience.attempts or (
            is_busy and waited_seconds < patience.busy_seconds
        )
        if not (goes_on and may_retry.get()):
            raise BlockingIOError(errno.EAGAIN, f"gave up after {attempts} attempts: {failure}")
        seconds = patience.pause_seconds(failure, attempts)
        note(f"Waiting {seconds:g} s to {action}: {failure}.")
        sleep(seconds)
        waited_seconds += seconds


def failure_of(status: int, headers: Mapping[str, str]) -> TransientError | OSError:
    """Turn an HTTP status into an error. It never quotes the server, which may echo a signature."""
    reason = f"the server answered with HTTP {status}"
    if status == 429:
        reason = "the server's rate limit was reached (status 429)"
    if status in (408, 425, 429) or status >= 500:
        return TransientError(reason, _asked_seconds(status, headers), status)
    # A fine-grained token without access to gated repositories gets a message but no error code.
    said = headers.get("X-Error-Message", "")
    if headers.get("X-Error-Code") == "GatedRepo" or "gated repositories" in said:
        return OSError(errno.EACCES, _GATED)
    return OSError(errno.ENOENT if status in (404, 410) else errno.EIO, reason)


def _asked_seconds(status: int, headers: Mapping[str, str]) -> int:
    """The wait that the server asks for, plus a second since servers round down, or else 0.

    The Hub sends `RateLimit: "resolvers";r=0;t=25` with every answer, so the time in it counts
    only if no requests remain.
    """
    limits = headers.get("RateLimit", "").split(",") if status == 429 else []
    told = [
        int(limit["t"])
        for limit in (dict(re.findall(r";\s*([rt])\s*=\s*(\d{1,9})", each)) for each in limits)
        if limit.get("r") == "0" and "t" in limit
    ]
    told += map(int, re.findall(r"^\s*(\d{1,9})\s*$", headers.get("Retry-After", "")))
    return max(told, default=-1) + 1


def is_bad_certificate(error: BaseException | None) -> bool:
    """Whether a bad certificate, which no retry can fix, is anywhere in the chain of causes."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
