"""S3, and any other object store that fsspec has a driver for. The driver does the retrying."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec

from pretok_assets.sources.places.base import Node, Place

_READ_AHEAD_BYTES = 1 << 23
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "mtime", "created")


class Bucket(Place):
    def find(self, url: str) -> Node | None:
        with _connected(url) as (fs, path):
            try:
                return _node(url.rstrip("/"), fs.info(path))
            except FileNotFoundError:
                return None

    def children(self, folder: Node) -> list[Node]:
        with _connected(folder.url) as (fs, path):
            # Consoles make an empty object to stand for each folder.
            infos = [info for info in fs.ls(path, detail=True) if not _is_marker(info, path)]
        return [_node(f"{folder.url}/{_name(info['name'])}", info) for info in infos]

    def open(self, url: str, size: int, version: str) -> io.BufferedReader:
        return io.BufferedReader(_Object(url))


class _Object(io.RawIOBase):
    def __init__(self, url: str) -> None:

        with _connected(url) as (fs, path):
            self._file = fs.open(path, "rb", block_size=_READ_AHEAD_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _as_os_errors():
            return int(self._file.readinto(buffer))


@contextmanager
def _connected(url: str) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    if "@" in url.split("/")[2]:
        raise OSError(errno.EINVAL, "credentials belong in the environment, not in the address")
    with _as_os_errors():
        yield fsspec.url_to_fs(url, use_listings_cache=False)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each driver has exceptions of its own, with no common base."""
    try:
        yield
    except ImportError as error:
        advice = f"{error}. For s3://, install pretok with its `s3` extra"
        raise OSError(errno.ENOTSUP, advice) from None
    except Exception as error:
        raise OSError(errno.EIO, f"{type(error).__name__}: {error}") from None


def _name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _is_marker(info: dict[str, Any], folder: str) -> bool:
    return bool(info["name"].rstrip("/") == folder.rstrip("/"))


def _node(url: str, info: dict[str, Any]) -> Node:
    if info["type"] == "directory":
        return Node(_name(url), url, "folder")
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    return Node(_name(url), url, "file", info["size"], version)
