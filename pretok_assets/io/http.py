"""The one HTTP client for reading, and a download that resumes where it broke off.

The HTTP libraries quote the address in their errors, and an address may hold credentials. So
`classify` passes on only a status or a kind of failure.
"""

import errno
import os
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from pretok_assets.io import retries
from pretok_assets.io.base import Ranged
from pretok_assets.io.retries import TransientError, failure_of, is_bad_certificate

if TYPE_CHECKING:
    from requests import Response

TIMEOUT_SECONDS = (15, 60)
"""To connect, and of silence."""
CHANGED = "it changed on the server while it was being downloaded"
_CLIENTS = ("requests", "urllib3", "httpx")

T = TypeVar("T")
Get = Callable[[Mapping[str, str]], "Response"]
"""Requests one file, with the given headers."""


def send(method: str, url: str, headers: Mapping[str, str]) -> "Response":
    """Follow redirects, without passing `Authorization` on to another host."""
    headers = {"Accept-Encoding": "identity", **headers}
    return _client(os.getpid())(method, url, headers=headers, timeout=TIMEOUT_SECONDS)


get = partial(send, "GET")


@cache
def _client(process: int) -> Callable[..., "Response"]:
    """Create one client per process, since a forked worker must not share connections."""
    if not find_spec("requests") and find_spec("huggingface_hub"):
        # A trainer may have only this client. It does not stream, which the loader never needs.
        from huggingface_hub import get_session

        return get_session().request  # type: ignore[return-value]
    import requests

    return partial(requests.Session().request, stream=True)


def classify(error: Exception) -> Exception:
    if is_bad_certificate(error):
        advice = "If you trust its issuer, name its certificate in REQUESTS_CA_BUNDLE"
        return OSError(errno.EIO, f"the server's certificate is not valid. {advice}")
    kind = type(error)
    if isinstance(error, ValueError) or kind.__name__ == "TooManyRedirects":
        return OSError(errno.EIO, f"the request failed ({kind.__name__})")
    if kind.__module__.startswith(_CLIENTS):
        return TransientError(f"the connection failed ({kind.__name__})")
    return error


def retrying(request: Callable[[], T]) -> T:
    return retries.retrying(request, classify, retries.FOR_SOURCES, "download a file")


def read(get: Get, start: int | None, stop: int | None) -> bytes:
    """Read a dataset's file, or a range of it, in one request."""

    def attempt() -> bytes:
        response = get({"Range": f"bytes={start}-{stop - 1}"} if stop else {})
        require_success(response)
        return response.content

    return retries.retrying(attempt, classify, retries.FOR_DATASETS, "read the dataset")


def require_success(response: "Response", *also: int) -> None:
    if response.status_code not in (200, 206, *also):
        response.close()
        raise failure_of(response.status_code, response.headers)


def size_in(response: "Response") -> int | None:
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
        self._response: Response | None = None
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
            raise TransientError("the download ended early")
        self._response, self._received = response, self._position + len(data)
        return data

    def _request(self) -> "Response":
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
                raise TransientError("the download ended early")
            unwanted -= skipped
        return response

    def _is_other_version(self, response: "Response") -> bool:
        """Whether a response is of another version. Not every server honours `If-Range`."""
        date = response.headers.get("Last-Modified") if self._trusts_dates else None
        validator = response.headers.get("ETag") or date
        self._validator = self._validator or validator
        return bool(
            (validator and validator != self._validator)
            or (self._size and size_in(response) not in (None, self._size))
        )
