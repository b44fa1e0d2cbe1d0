"""Files on a web server. A file's version comes from its `ETag` or `Last-Modified` header.

Some servers date every response with the time of the request, and some do not mark where a file
ends. There the version is a hash of the content, which a download that broke off does not match.
Cost: such a file is downloaded whenever it is listed, and is read from a verified copy on local
disk.
"""

import errno
import hashlib
import io
import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from time import sleep, time
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from pretok_assets.io.base import Node, Storage
from pretok_assets.io.http import CHANGED, Download, get, require_success, retrying, size_in

if TYPE_CHECKING:
    from requests import Response

_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
"""These formats mark their own end, so a reader notices a download that broke off."""
_BY_CONTENT = "content:"
_RECENT_SECONDS = 5
_hosts_that_stamp_now: set[str] = set()


class Web(Storage):
    def find(self, url: str) -> Node | None:
        try:
            response = _probe(url)
        except FileNotFoundError:
            return None
        size, version = size_in(response), _version(url, response)
        if _is_stamped_now(url, response) or _is_open_ended(self.name_in(url), response):
            version = _content_version(url, size or 0)
        return Node(self.name_in(url), url, "file", size or 0, version)

    def name_in(self, url: str) -> str:
        return unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2] or "index"

    def children(self, folder: Node) -> list[Node]:
        raise NotADirectoryError(errno.ENOTDIR, "a web server cannot be listed")

    def open(self, url: str, size: int, version: str) -> io.BufferedReader:
        if version.startswith(_BY_CONTENT):
            return _checked_copy(url, size, version)
        return io.BufferedReader(Download(partial(_get_listed, url, version), size))

    def can_seek(self, url: str) -> bool:
        response = _probe(url)
        return response.status_code == 206 and not _is_stamped_now(url, response)

    def is_unchanged(self, url: str, size: int, version: str) -> bool:
        """Skip the download for a file versioned by content, since `open` verifies its hash."""
        return version.startswith(_BY_CONTENT) or super().is_unchanged(url, size, version)


def _probe(url: str) -> "Response":
    """Ask for one byte. HEAD would not do: a signed address is valid for GET alone."""

    def attempt() -> "Response":
        with get(url, {"Range": "bytes=0-0"}) as response:
            require_success(response, 416)  # An empty file has no first byte.
            return response

    return retrying(attempt)


def _get_listed(url: str, version: str, wanted: Mapping[str, str]) -> "Response":
    """Request a file, and insist on the listed version, so that all workers read the same one."""
    response = get(url, wanted)
    is_comparable = version and response.ok and response.headers.get("ETag")
    if is_comparable and _version(url, response) != version:
        response.close()
        raise OSError(errno.ESTALE, CHANGED)
    return response


def _version(url: str, response: "Response") -> str:
    """Hash a file's address with its validator, which is only unique for that address.

    The query may select the file, or be a signature that gets renewed. The object stores that sign
    addresses all send an ETag, so the query counts only if there is none.
    """
    at, tag = urlsplit(url), response.headers.get("ETag")
    stamp = tag or (at.query, response.headers.get("Last-Modified"))
    return hashlib.sha256(ascii((_host(url), at.path, stamp)).encode()).hexdigest()


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _is_open_ended(name: str, response: "Response") -> bool:
    is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    return size_in(response) is None and not is_chunked and not name.endswith(_COMPRESSED)


def _is_stamped_now(url: str, response: "Response") -> bool:
    """Whether the server dates this file with the time of the request.

    A file that was just written looks the same at first, but keeps its date a second later.
    """
    modified, now = _date(response, "Last-Modified"), _date(response, "Date") or time()
    if response.headers.get("ETag") or not modified or abs(now - modified) > _RECENT_SECONDS:
        return False
    if (host := _host(url)) not in _hosts_that_stamp_now:
        sleep(1)
        if _date(_probe(url), "Last-Modified") == modified:
            return False
        if host not in _hosts_that_stamp_now:  # another thread may have warned meanwhile
            _hosts_that_stamp_now.add(host)
            logging.getLogger("pretok").warning(
                "%s dates its files with the time of the request, so each is downloaded whenever "
                "pretok looks for changes. A local copy would be faster.",
                host,
            )
    return True


def _date(response: "Response", header: str) -> int | None:
    parsed = parsedate_tz(response.headers.get(header, ""))
    return mktime_tz(parsed) if parsed and 1970 <= parsed[0] <= 9999 else None


def _content_version(url: str, size: int, keep: Callable[[bytes], object] = len) -> str:
    digest = hashlib.sha256()
    with Download(partial(get, url), size, trusts_dates=False) as download:
        while block := download.read(1 << 20):
            digest.update(block)
            keep(block)
    return _BY_CONTENT + digest.hexdigest()


def _checked_copy(url: str, size: int, version: str) -> io.BufferedReader:
    with tempfile.TemporaryFile() as copy:
        if _content_version(url, size, copy.write) != version:
            raise OSError(
                errno.ESTALE,
                "it changed on the server after it was listed, or a download broke off",
            )
        copy.seek(0)
        return open(os.dup(copy.fileno()), "rb")
