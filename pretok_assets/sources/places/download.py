"""Stream a remote file in one request that resumes where it broke off.

The HTTP libraries quote the address in their errors, and an address may hold credentials. So
only a status or a kind of failure leaves this module, with no exception chained to it.
"""

import errno
import logging
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import requests
import urllib3

from pretok_assets.retries import (
    LONGEST_READ_WAIT_SECONDS,
    PassingFault,
    failure_of,
    is_bad_certificate,
    with_retries,
)
from pretok_assets.sources.places.base import Ranged

ATTEMPTS, BUSY_ATTEMPTS = 6, 80
"""The second takes ten minutes. It is for HTTP 503, which Common Crawl sends for that long."""
_LONGEST_PAUSE_SECONDS = 8
TIMEOUT_SECONDS = (15, 60)
CHANGED = "it changed on the server while it was being downloaded"

T = TypeVar("T")
Get = Callable[[Mapping[str, str]], requests.Response]
"""Requests one file, with the given headers."""


def send(method: str, url: str, headers: Mapping[str, str]) -> requests.Response:
    session = _session(os.getpid())
    return session.request(method, url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)


@cache
def _session(process: int) -> requests.Session:
    """Create one session per process, since a forked worker must not share connections."""
    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    return session


def retrying(request: Callable[[], T]) -> T:
    def attempt() -> T:
        try:
            return request()
        except (requests.TooManyRedirects, ValueError) as error:
            failure: Exception = OSError(errno.EIO, f"the request failed ({type(error).__name__})")
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            failure = PassingFault(f"the connection failed ({type(error).__name__})")
            if is_bad_certificate(error):
                advice = "If you trust its issuer, name its certificate in REQUESTS_CA_BUNDLE"
                failure = OSError(errno.EIO, f"the server's certificate is not valid. {advice}")
        raise failure

    waits, is_busy = list[float](), False

    def pause(fault: PassingFault, attempts: int) -> float:
        nonlocal is_busy
        is_busy |= fault.status == 503
        seconds = min(2.0**attempts / 4, _LONGEST_PAUSE_SECONDS)
        seconds = max(seconds, min(fault.asked_seconds, LONGEST_READ_WAIT_SECONDS))
        if attempts >= ATTEMPTS and (not is_busy or sum(waits) >= LONGEST_READ_WAIT_SECONDS):
            raise fault
        if fault.asked_seconds or attempts % ATTEMPTS == 0:
            logging.getLogger("pretok").warning(
                "Waiting %g s to read a source: %s.", seconds, fault
            )
        waits.append(seconds)
        return seconds

    try:
        return with_retries(attempt, BUSY_ATTEMPTS, pause)
    except PassingFault as fault:
        reason = str(fault)
    raise OSError(errno.EAGAIN, reason)


def require_success(response: requests.Response, *also: int) -> None:
    if response.status_code not in (200, 206, *also):
        response.close()
        raise failure_of(response.status_code, response.headers)


def size_in(response: requests.Response) -> int | None:
    header = "Content-Length" if response.status_code == 200 else "Content-Range"
    size = response.headers.get(header, "").rpartition("/")[2]
    return int(size) if size.isdigit() else None


class Download(Ranged):
    """A seekable remote file, all of one version. A `size` of 0 may mean that none was given."""

    def __init__(self, get: Get, size: int, *, trusts_dates: bool = True) -> None:
        super().__init__(size)
        self._get, self._trusts_dates = get, trusts_dates
        self._validator: str | None = None
        """The first answer's `ETag`, or else its `Last-Modified`."""
        self._response: requests.Response | None = None
        self._received = 0
        self._stop: int | None = None
        """Where the current response ends, if that is before the end of the file."""

    def readinto(self, buffer: Any) -> int:
        if 0 < self._size <= self._position:
            return 0
        data = retrying(lambda: self._receive(len(buffer)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
        super().close()

    def _receive(self, size: int) -> bytes:
        # The response is put back only after a successful read, so a retry makes a new request.
        response, self._response = self._response, None
        if response is None or self._received != self._position or self._received == self._stop:
            if response is not None:
                response.close()
            response = self._request()
        data: bytes = response.raw.read(size)
        if not data and self._position < self._size:
            raise PassingFault("the download ended early")
        self._response, self._received = response, self._position + len(data)
        return data

    def _request(self) -> requests.Response:
        is_bounded = self._position < self.expected_stop < self._size
        span = f"{self._position}-{self.expected_stop - 1 if is_bounded else ''}"
        wanted = {"Range": f"bytes={span}"} if span != "0-" else {}
        if wanted and self._validator and not self._validator.startswith("W/"):
            wanted["If-Range"] = self._validator
        response = self._get(wanted)
        require_success(response, 416)  # 416 means that the file has become shorter
        if response.status_code == 416 or self._is_other_version(response):
            response.close()
            raise OSError(errno.ESTALE, CHANGED)
        self._stop = self.expected_stop if is_bounded and response.status_code == 206 else None
        # A server that does not support ranges sends the file from its start.
        unwanted = self._position if response.status_code == 200 else 0
        while unwanted:
            if not (skipped := len(response.raw.read(min(unwanted, 1 << 20)))):
                raise PassingFault("the download ended early")
            unwanted -= skipped
        return response

    def _is_other_version(self, response: requests.Response) -> bool:
        """Whether a response is of another version. Not every server honours `If-Range`."""
        date = response.headers.get("Last-Modified") if self._trusts_dates else None
        validator = response.headers.get("ETag") or date
        self._validator = self._validator or validator
        return bool(
            (validator and validator != self._validator)
            or (self._size and size_in(response) not in (None, self._size))
        )
