"""The one way to tell which failures are transient, and to retry a request.

It uses only the standard library, since it runs in trainers' environments.
"""

import errno
import re
import ssl
from collections.abc import Callable, Mapping
from time import sleep
from typing import TypeVar

LONGEST_READ_WAIT_SECONDS = 600
"""Enough to outlast the five-minute window of the Hub's rate limit on reads."""
_GATED = (
    "the dataset is gated. Ask for access on its page on the Hub. Once it is granted, run "
    "`hf auth login` or set HF_TOKEN, with a token of that account that may read gated repositories"
)

T = TypeVar("T")


class PassingFault(Exception):
    """A transient failure, with the number of seconds that the server asked us to wait."""

    def __init__(self, reason: str, asked_seconds: int = 0, status: int | None = None) -> None:
        super().__init__(reason)
        self.asked_seconds, self.status = asked_seconds, status


def with_retries(
    attempt: Callable[[], T], attempts: int, pause: Callable[[PassingFault, int], float]
) -> T:
    """Retry `attempt` after each `PassingFault`.

    `pause` gives the seconds to wait, from the fault and the number of attempts so far.
    """
    for made in range(1, attempts):
        try:
            return attempt()
        except PassingFault as fault:
            sleep(pause(fault, made))
    return attempt()


def failure_of(status: int, headers: Mapping[str, str]) -> PassingFault | OSError:
    """Turn an HTTP status into an error. It never quotes the server, which may echo a signature."""
    reason = f"the server answered with HTTP {status}"
    if status == 429:
        reason = "the server's rate limit was reached (status 429)"
    if status in (408, 425, 429) or status >= 500:
        return PassingFault(reason, _asked_seconds(status, headers), status)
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
