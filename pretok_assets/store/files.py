"""A folder or bucket prefix in which a file is either whole or absent.

Everything is written to a local temporary file first and moved into place afterwards, because
an S3 upload that is interrupted by an exception still creates its object.
"""

import hashlib
import os
import tempfile
import uuid
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

import fsspec
import fsspec.asyn
from fsspec.implementations.local import LocalFileSystem

from pretok_assets.errors import PretokError, RecipeError

Algorithm = Literal["xxh3", "sha256"]
PARTIAL = ".pretok-partial"
SCRATCH = "stages/scratch"
SILENCE_SECONDS = 60

T = TypeVar("T")
R = TypeVar("R")

if hasattr(os, "register_at_fork"):  # after which an older fsspec would wait on a dead event loop
    os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


@dataclass(frozen=True)
class StoredFile:
    path: str
    size: int
    algorithm: Algorithm
    checksum: str
    stamp: str = ""
    """Changes whenever the file might have. It only decides whether to checksum it again."""

    @property
    def identity(self) -> str:
        return self.checksum


class DamagedFileError(PretokError):
    """A file no longer holds the bytes that its manifest lists."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is missing or damaged. Build again, and it will be made afresh."


class Sink:
    """A file being written, checksummed as it grows. `stored` is set once it is in place."""

    closed = False
    stored: StoredFile

    def __init__(self, file: BinaryIO, algorithm: Algorithm) -> None:
        self._file = file
        self.digest = _new_digest(algorithm)

    def write(self, data: bytes | memoryview) -> int:
        self.digest.update(data)
        return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def flush(self) -> None:
        self._file.flush()

    def read_back(self, start: int, stop: int) -> bytes:
        """From the local copy, so it costs a bucket no request."""
        self._file.seek(start)
        content = self._file.read(stop - start)
        self._file.seek(0, os.SEEK_END)
        return content


@dataclass(frozen=True)
class Store:
    """Names are relative to `url`, use `/`, and are never read as globs."""

    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Store":
        text = os.fspath(location).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return _connect(self.url, os.getpid())[0]

    def child(self, name: str) -> "Store":
        return Store(f"{self.url}/{name}")

    def path(self, name: str) -> str:
        """The name as `fs` knows it."""
        return f"{_connect(self.url, os.getpid())[1]}/{name}"

    def scratch(self) -> str:
        """A local folder for spills: in the store if it is local, where `clean` can find them."""
        folder = self.path(SCRATCH) if self.is_local else tempfile.gettempdir()
        os.makedirs(folder, exist_ok=True)
        return folder

    @contextmanager
    def create(self, name: str, algorithm: Algorithm = "xxh3") -> Iterator[Sink]:
        target = self.path(name)
        folder = Path(target).parent if self.is_local else Path(tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f".{uuid.uuid4().hex}{PARTIAL}"
        try:
            with partial.open("w+b") as file:
                sink = Sink(file, algorithm)
                yield sink
                size = file.tell()
            if self.is_local:
                partial.replace(target)
            else:
                self.fs.put_file(str(partial), target)
        finally:
            partial.unlink(missing_ok=True)
        sink.stored = StoredFile(name, size, algorithm, sink.digest.hexdigest(), self.stamp(name))

    def write(self, name: str, content: bytes, algorithm: Algorithm = "xxh3") -> StoredFile:
        with self.create(name, algorithm) as sink:
            sink.write(content)
        return sink.stored

    def open(self, name: str) -> BinaryIO:
        file: BinaryIO = self.fs.open(self.path(name), "rb")
        return file

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        content: bytes = self.fs.cat_file(self.path(name), start=start, end=stop)
        return content

    def read_if_present(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.read(name)
        return None

    def read_intact(self, file: StoredFile) -> bytes:
        content = self.read_if_present(file.path)
        digest = _new_digest(file.algorithm)
        digest.update(content or b"")
        if content is None or digest.hexdigest() != file.checksum:
            raise DamagedFileError(file.path)
        return content

    def checksum(self, name: str, algorithm: Algorithm) -> str:
        digest = _new_digest(algorithm)
        with self.open(name) as file:
            while chunk := file.read(1 << 22):
                digest.update(chunk)
        return str(digest.hexdigest())

    def is_intact(self, file: StoredFile) -> bool:
        """Read the whole file, whatever its stamp says."""
        with suppress(FileNotFoundError):
            return self.checksum(file.path, file.algorithm) == file.checksum
        return False

    def stamp(self, name: str) -> str:
        return _stamp(self.fs.info(self.path(name)))

    def listing(self, folder: str) -> dict[str, dict[str, Any]]:
        """Every file below a folder, by name, with its `size`, `stamp` and number of `links`."""
        root = len(self.path(""))
        return {
            path[root:]: {
                "size": info["size"],
                "stamp": _stamp(info),
                "links": info.get("nlink", 1),
            }
            for path, info in self.fs.find(self.path(folder), detail=True).items()
        }

    def remove(self, names: Iterable[str]) -> None:
        """Delete files, and the local folders that they leave empty."""

        def remove_one(name: str) -> None:
            with suppress(FileNotFoundError):
                self.fs.rm_file(self.path(name))
            if self.is_local:
                with suppress(OSError):
                    for parent in Path(name).parents[:-1]:
                        os.rmdir(self.path(str(parent)))

        self.each(remove_one, names)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Map over small requests, overlapping their round trips when the store is remote."""
        if self.is_local:
            return [function(item) for item in items]
        with ThreadPoolExecutor(32) as threads:
            return list(threads.map(function, items))


def is_unchanged(file: StoredFile, listed: dict[str, Any]) -> bool:
    """Another store's link to a stage's file moves its change time, which then tells nothing.
    Such files are checked as they are read."""
    if listed["links"] > 1 and file.algorithm == "xxh3":
        return bool(listed["stamp"].rpartition(":")[0] == file.stamp.rpartition(":")[0])
    return bool(listed["stamp"] == file.stamp)


def _new_digest(algorithm: Algorithm) -> Any:
    if algorithm == "sha256":
        return hashlib.sha256()
    import xxhash  # which a trainer's environment may lack

    return xxhash.xxh3_128()


@cache
def _connect(url: str, process: int) -> tuple[fsspec.AbstractFileSystem, str]:
    """One for each process, since a connection does not survive a fork."""
    if "://" not in url:
        return LocalFileSystem(), url
    try:
        fs, root = fsspec.url_to_fs(url, use_listings_cache=False, **_time_limits(url))
    except ImportError as error:
        raise RecipeError(f"{error}. For s3://, install pretok with its `s3` extra.") from None
    except ValueError as error:
        raise RecipeError(f"{url}: {error}.") from None
    return fs, root.rstrip("/")


def _time_limits(url: str) -> dict[str, Any]:
    """aiohttp would limit a whole request, however lively. S3's driver limits silence by itself."""
    if not url.startswith(("http://", "https://")):
        return {}
    from aiohttp import ClientTimeout

    limits = ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    own = (fsspec.config.conf.get(key, {}).get("client_kwargs", {}) for key in ("https", "http"))
    return {"client_kwargs": dict(ChainMap(*own, {"timeout": limits}))}


def _stamp(info: dict[str, Any]) -> str:
    # `created` is the inode's change time: unlike `mtime`, no program can set it back.
    return ":".join(str(info[key]) for key in ("size", "mtime", "created", "ETag") if key in info)
