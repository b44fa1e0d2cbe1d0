"""The one way to tell which failures may pass, and to try a request again.

It uses no library, since a trainer may have none.
"""

import errno
import re
import ssl
from collections.abc import Callable, Mapping
from time import sleep
from typing import TypeVar

LONGEST_READ_WAIT_SECONDS = 600
"""The Hub counts reads over five minutes."""
_GATED = (
    "the dataset is gated. Ask for access on its page on the Hub. Once it is granted, run "
    "`hf auth login` or set HF_TOKEN, with a token of that account that may read gated repositories"
)

T = TypeVar("T")


class PassingFault(Exception):
    """A failure that may not come again, and how long the other side asked to be left alone."""

    def __init__(self, reason: str, asked_seconds: int = 0, status: int | None = None) -> None:
        super().__init__(reason)
        self.asked_seconds, self.status = asked_seconds, status


def with_retries(
    attempt: Callable[[], T], attempts: int, pause: Callable[[PassingFault, int], float]
) -> T:
    """`pause` gives the seconds to wait after a fault, from the number of attempts so far."""
    for made in range(1, attempts):
        try:
            return attempt()
        except PassingFault as fault:
            sleep(pause(fault, made))
    return attempt()


def failure_of(status: int, headers: Mapping[str, str]) -> PassingFault | OSError:
    """What an HTTP error means. It never quotes the server, whose text may hold a signature."""
    reason = f"the server answered with HTTP {status}"
    if status == 429:
        reason = "the server's rate limit was reached (status 429)"
    if status in (408, 425, 429) or status >= 500:
        return PassingFault(reason, _asked_seconds(status, headers), status)
    # A fine-grained token that may not read gated repositories gets no code, only the words.
    said = headers.get("X-Error-Message", "")
    if headers.get("X-Error-Code") == "GatedRepo" or "gated repositories" in said:
        return OSError(errno.EACCES, _GATED)
    return OSError(errno.ENOENT if status in (404, 410) else errno.EIO, reason)


def _asked_seconds(status: int, headers: Mapping[str, str]) -> int:
    """With a second more, since servers round down. It is 0 if no time is named.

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
    """The one failure of TLS that is sure to come again. Every client wraps it in its own way."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
