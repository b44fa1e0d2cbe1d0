"""S3, and any other object store that fsspec has a driver for. The driver retries a request.

On S3 each request for bytes names the listed version, so no other is needed to notice a change.
"""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any

import fsspec
from fsspec.asyn import sync

from pretok_assets.io import drivers
from pretok_assets.io.base import Node, Ranged, Storage
from pretok_assets.io.retries import FOR_SOURCES, TransientError, retrying

MAX_REQUEST_BYTES = 1 << 23
UNEXPECTED_BYTES = 1 << 18
"""The smallest request for a read beyond `expected_stop`."""
WHOLE_BYTES = 1 << 21
"""A file up to this size comes in one request, whichever parts of it are read."""
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "mtime", "created")
_CHANGE_CODES = ("NoSuchKey", "InvalidRange")
_CHANGED = "it was changed or removed during the build. Build again once it has settled"


class Bucket(Storage):
    def find(self, url: str) -> Node | None:
        with _connected(url, "looking up") as (fs, path):
            try:
                return _node(url.rstrip("/"), fs.info(path))
            except FileNotFoundError:
                return None

    def children(self, folder: Node) -> list[Node]:
        with _connected(folder.url, "listing") as (fs, path):
            # Skip the empty object that a storage console creates to stand for a folder.
            infos = [info for info in fs.ls(path, detail=True) if not _is_marker(info, path)]
        return [_node(f"{folder.url}/{_name(info['name'])}", info) for info in infos]

    def open(self, url: str, size: int, version: str) -> io.BufferedReader:
        return io.BufferedReader(_Object(url, size, version))

    def pins_version(self, url: str) -> bool:
        return url.lower().startswith(("s3://", "s3a://"))


class _Object(Ranged):
    """An object that is read in ranges, of which the last is cached."""

    def __init__(self, url: str, size: int, version: str) -> None:
        super().__init__(size)
        self._url, self._version, self._start = url, version, 0
        # Request even an empty file, to notice if it has been filled since it was listed.
        self._held = memoryview(self._fetch(0, size) if size <= WHOLE_BYTES else b"")

    def readinto(self, buffer: Any) -> int:
        at = self._position
        if not 0 <= at < self._size:
            return 0
        if not 0 <= at - self._start < len(self._held):
            ahead = self.expected_stop - at
            # Past the expected stop, requests double in size as long as reading is sequential.
            if ahead <= 0:
                is_straight_on = at == self._start + len(self._held)
                ahead = max(UNEXPECTED_BYTES, min(-ahead, 2 * len(self._held)) * is_straight_on)
            stop = min(at + max(min(ahead, MAX_REQUEST_BYTES), len(buffer)), self._size)
            self._start, self._held = at, memoryview(self._fetch(at, stop))
        data = self._held[at - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, start: int, stop: int) -> bytes:
        with _connected(self._url, "reading") as (fs, path):
            if not drivers.is_s3(fs):
                return bytes(fs.cat_file(path, start=start, end=stop)) if stop else b""
            get = partial(self._get, fs, path, start, stop)
            content = retrying(get, lambda error: error, FOR_SOURCES, "download a file")
        if content is None or len(content) != stop - start:
            raise OSError(errno.ESTALE, _CHANGED)
        return content

    def _get(self, fs: Any, path: str, start: int, stop: int) -> bytes | None:
        """Fetch a range, or return None if the listed version is gone.

        This calls S3 directly, since the driver's own reads would first ask about the file.
        """
        bucket, key, version_id = fs.split_path(path)
        wanted = {"VersionId": version_id} if version_id else {}
        wanted |= {"Range": f"bytes={start}-{stop - 1}"} if stop - start < self._size else {}
        try:
            answer = fs.call_s3("get_object", Bucket=bucket, Key=key, **wanted)
        except OSError as error:
            if _code(error) in _CHANGE_CODES:
                return None
            raise
        # Servers differ in how they take `If-Match`, so compare the version here.
        is_listed = _version(answer).strip('"') == self._version.strip('"')
        content: bytes | None = sync(fs.loop, _receive, answer["Body"], is_listed)
        return content


async def _receive(body: Any, is_wanted: bool) -> Any:
    try:
        return await body.read() if is_wanted else None
    except Exception as error:
        raise TransientError(f"the download broke off ({type(error).__name__})") from None
    finally:
        body.close()


@contextmanager
def _connected(url: str, doing: str) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Connect, and turn any error into an `OSError`. The drivers share no base exception."""
    if ":" in url.split("/")[2].rpartition("@")[0]:  # Azure writes `container@account`
        raise OSError(errno.EINVAL, "credentials belong in the environment, not in the address")
    fs = None
    try:
        fs, path = drivers.connect(url)
        yield fs, path
    except Exception as error:
        cause = f"{_code(error) or type(error).__name__}: {str(error).rstrip('.')}"
        cause = str(error.strerror) if isinstance(error, BlockingIOError) else cause
        reason = f"{doing} {url.partition('?')[0]} failed ({cause})"
        if isinstance(error, PermissionError) and fs and drivers.is_anonymous(fs):
            reason += f". {drivers.NO_CREDENTIALS}"
        raise OSError(errno.EIO, reason) from None


def _code(error: Exception) -> str | None:
    """The S3 error code behind an exception that the driver translated."""
    answer = getattr(error.__cause__, "response", None)
    return answer.get("Error", {}).get("Code") if isinstance(answer, dict) else None


def _name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _is_marker(info: dict[str, Any], folder: str) -> bool:
    return bool(info["name"].rstrip("/") == folder.rstrip("/"))


def _node(url: str, info: dict[str, Any]) -> Node:
    if info["type"] == "directory":
        return Node(_name(url), url, "folder")
    return Node(_name(url), url, "file", info["size"], _version(info))


def _version(info: dict[str, Any]) -> str:
    """A driver may give one time as a number in a listing, and as a `datetime` elsewhere."""
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    return str(version.timestamp() if isinstance(version, datetime) else version)
