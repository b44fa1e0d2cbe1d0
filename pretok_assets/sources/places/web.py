"""Files on a web server, each streamed in one request that resumes where it broke off.

The HTTP libraries quote the address in their errors, and an address may hold credentials. So
only a status or a kind of failure leaves this module, with no exception chained to it.
"""

import errno
import hashlib
import io
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from pretok_assets.retries import PassingFault, with_retries
from pretok_assets.sources.places.base import Node, Place

ATTEMPTS = 6
MAX_WAIT_SECONDS = 300
TIMEOUT_SECONDS = (15, 60)
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)

T = TypeVar("T")


class Web(Place):
    def find(self, url: str) -> Node | None:
        try:
            response = retrying(lambda: _probe(url))
        except FileNotFoundError:
            return None
        name = unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2]
        size, version = _size(response), _version(url, response)
        return Node(name or "index", url, "file", size or 0, version, has_size=size is not None)

    def children(self, folder: Node) -> list[Node]:
        raise NotADirectoryError(errno.ENOTDIR, "a web server cannot be listed")

    def open(self, url: str, size: int, version: str) -> io.BufferedReader:
        return io.BufferedReader(Download(url, size, {}, version))

    def can_seek(self, url: str) -> bool:
        return retrying(lambda: _probe(url)).status_code == 206


def retrying(request: Callable[[], T]) -> T:
    def attempt() -> T:
        try:
            return request()
        except (requests.exceptions.SSLError, requests.TooManyRedirects, ValueError) as error:
            failure: Exception = OSError(errno.EIO, f"the request failed ({type(error).__name__})")
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            failure = PassingFault(f"the connection failed ({type(error).__name__})")
        raise failure

    try:
        return with_retries(attempt, ATTEMPTS, lambda fault, n: max(2**n / 4, fault.asked_seconds))
    except PassingFault as fault:
        reason = str(fault)
    raise OSError(errno.EAGAIN, reason)


def require_success(status: int, headers: Mapping[str, str]) -> None:
    reason = f"the server answered with HTTP {status}"
    if status in _PASSING_STATUSES:
        asked = headers.get("Retry-After", "")
        raise PassingFault(reason, min(int(asked), MAX_WAIT_SECONDS) if asked.isdecimal() else 0)
    if status not in (200, 206):
        raise OSError(errno.ENOENT if status in (404, 410) else errno.EIO, reason)


class Download(io.RawIOBase):
    """A seekable remote file, all of one version. A `size` of 0 may mean that none was given."""

    def __init__(self, url: str, size: int, headers: Mapping[str, str], version: str = "") -> None:
        self._url, self._size, self._headers, self._version = url, size, headers, version
        self._validator: str | None = None
        """The first answer's `ETag`, or else its `Last-Modified`."""
        self._response: requests.Response | None = None
        self._position = self._received = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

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
        # It is put back only after a read that went well, so the next attempt starts afresh.
        response, self._response = self._response, None
        if response is None or self._received != self._position:
            if response is not None:
                response.close()
            response = self._request()
        data: bytes = response.raw.read(size)
        if not data and self._position < self._size:
            raise PassingFault("the download ended early")
        self._response, self._received = response, self._position + len(data)
        return data

    def _request(self) -> requests.Response:
        wanted = {"Range": f"bytes={self._position}-"} if self._position else {}
        if wanted and self._validator and not self._validator.startswith("W/"):
            wanted["If-Range"] = self._validator
        response = _get(self._url, {**self._headers, **wanted})
        if response.status_code != 416:  # which says that the file has become shorter
            require_success(response.status_code, response.headers)
        if response.status_code == 416 or self._is_other_version(response):
            response.close()
            raise OSError(errno.ESTALE, "it changed on the server while it was being downloaded")
        # A server that knows no ranges sends the file from its start.
        unwanted = self._position if response.status_code == 200 else 0
        while unwanted:
            if not (skipped := len(response.raw.read(min(unwanted, 1 << 20)))):
                raise PassingFault("the download ended early")
            unwanted -= skipped
        return response

    def _is_other_version(self, response: requests.Response) -> bool:
        """Not every server heeds `If-Range`, and none can tell two workers' requests apart."""
        tag = response.headers.get("ETag")
        validator = tag or response.headers.get("Last-Modified")
        self._validator = self._validator or validator
        return bool(
            (validator and validator != self._validator)
            or (self._size and _size(response) not in (None, self._size))
            or (tag and self._version and _version(self._url, response) != self._version)
        )


@cache
def _session(process: int) -> requests.Session:
    """One for each process, since a forked worker must not share its parent's connections."""
    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    return session


def _get(url: str, headers: Mapping[str, str]) -> requests.Response:
    return _session(os.getpid()).get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)


def _probe(url: str) -> requests.Response:
    """Ask for one byte. HEAD would not do: a signed address is valid for GET alone."""
    with _get(url, {"Range": "bytes=0-0"}) as response:
        if response.status_code != 416:  # An empty file has no first byte.
            require_success(response.status_code, response.headers)
        return response


def _size(response: requests.Response) -> int | None:
    header = "Content-Length" if response.status_code == 200 else "Content-Range"
    size = response.headers.get(header, "").rpartition("/")[2]
    return int(size) if size.isdigit() else None


def _version(url: str, response: requests.Response) -> str:
    """A server's stamps tell one address's contents apart, not those of two addresses.

    The query may choose the file, or be a signature that gets renewed. The object stores that
    sign addresses all send an ETag, so the query counts only where there is none.
    """
    at, tag = urlsplit(url), response.headers.get("ETag")
    stamp = tag or (at.query, response.headers.get("Last-Modified"))
    return hashlib.sha256(
        ascii((at.netloc.rpartition("@")[2], at.path, stamp)).encode()
    ).hexdigest()
