"""A folder or bucket prefix in which a file is either whole or absent.

Everything is written to a local temporary file first and moved into place afterwards, because
an S3 upload that is interrupted by an exception still creates its object.
"""

import functools
import hashlib
import os
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

import fsspec
from fsspec.spec import AbstractBufferedFile

from pretok_assets.errors import PretokError, is_system_failure, named_failure
from pretok_assets.io import drivers, http, hub, storage
from pretok_assets.io.threads import map_ahead

Algorithm = Literal["xxh3", "sha256"]
PARTIAL = ".pretok-partial"
SCRATCH = "stages/scratch"
_CHUNK_BYTES = 2**23

T = TypeVar("T")
R = TypeVar("R")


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

    def __init__(self, file: BinaryIO, algorithm: Algorithm, where: str) -> None:
        self._file, self._where = file, where
        self.digest = _new_digest(algorithm)

    def write(self, data: bytes | memoryview) -> int:
        self.digest.update(data)
        # This is called often, and `try` costs nothing, unlike a context manager.
        try:
            return self._file.write(data)
        except OSError as error:
            raise named_failure(error, f"write {self._where}") from error

    def tell(self) -> int:
        return self._file.tell()

    def flush(self) -> None:
        try:
            self._file.flush()
        except OSError as error:
            raise named_failure(error, f"write {self._where}") from error

    def read_back(self, start: int, stop: int) -> bytes:
        """Read back what was written, from the local copy, which costs no request."""
        self.flush()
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
    def is_on_hub(self) -> bool:
        return self.url.startswith("hf://")

    @property
    def is_over_http(self) -> bool:
        return self.is_on_hub or self.url.startswith(("http://", "https://"))

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return drivers.connect_once(self.url, os.getpid())[0]

    def child(self, name: str) -> "Store":
        return Store(f"{self.url}/{name}")

    def path(self, name: str) -> str:
        """The name as `fs` knows it."""
        return f"{drivers.connect_once(self.url, os.getpid())[1]}/{name}"

    def scratch(self) -> str:
        """A local folder for spills. A local store holds it, so the next run can clear it."""
        folder = self.path(SCRATCH) if self.is_local else tempfile.gettempdir()
        os.makedirs(folder, exist_ok=True)
        return folder

    @contextmanager
    def create(self, name: str, algorithm: Algorithm = "xxh3") -> Iterator[Sink]:
        folder = Path(self.path(name)).parent if self.is_local else Path(tempfile.gettempdir())
        partial = folder / f".{uuid.uuid4().hex}{PARTIAL}"
        where = f"{self.url}/{name}" + ("" if self.is_local else f" by way of {folder}")
        with self._naming("write", name):
            folder.mkdir(parents=True, exist_ok=True)
            file = partial.open("w+b")
        try:
            yield (sink := Sink(file, algorithm, where))
            sink.flush()
            size = file.tell()
            with self._naming("write", name):
                file.close()
            stamp = self._put(partial, name)
        finally:
            # On a full disk, closing would fail too and hide the first error.
            with suppress(OSError):
                file.close()
            partial.unlink(missing_ok=True)
        sink.stored = StoredFile(name, size, algorithm, sink.digest.hexdigest(), stamp)

    def _put(self, partial: Path, name: str) -> str:
        """Move a finished file into place, and return its stamp."""
        with self._naming("write", name):
            if self.is_local:
                return _stamp(self.fs.info(str(partial.replace(self.path(name)))))
            return _stamp(drivers.upload(self.fs, partial, self.path(name)))

    def write(self, name: str, content: bytes, algorithm: Algorithm = "xxh3") -> StoredFile:
        with self.create(name, algorithm) as sink:
            sink.write(content)
        return sink.stored

    def open(self, name: str) -> BinaryIO:
        if self.is_over_http:
            return storage.of(self.url).open(f"{self.url}/{name}", 0, "")
        with self._naming("read", name):
            opening = self.path(name), "rb", _CHUNK_BYTES
            # The files of s3fs send a quoted `If-Match`, which some servers refuse.
            file: BinaryIO = (
                AbstractBufferedFile(self.fs, *opening)
                if drivers.is_s3(self.fs)
                else self.fs.open(*opening)
            )
        return file

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        if self.is_over_http:
            get = hub.get_file if self.is_on_hub else http.get
            return http.read(functools.partial(get, f"{self.url}/{name}"), start, stop)
        with self._naming("read", name):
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

    def chunks(self, file: StoredFile) -> Iterator[bytes]:
        """Yield a file's bytes unverified, in one request if it is small, or none if missing."""
        with suppress(FileNotFoundError):
            if file.size <= _CHUNK_BYTES:
                yield self.read(file.path)
                return
            with self.open(file.path) as stream, self._naming("read", file.path):
                while chunk := stream.read(_CHUNK_BYTES):
                    yield chunk

    def is_intact(self, file: StoredFile) -> bool:
        """Whether the file matches its checksum. It is read whole, whatever its stamp says."""
        digest, is_there = _new_digest(file.algorithm), False
        for chunk in self.chunks(file):
            digest.update(chunk)
            is_there = True
        return is_there and digest.hexdigest() == file.checksum

    def stamp(self, name: str) -> str:
        with self._naming("look at", name):
            return _stamp(self.fs.info(self.path(name)))

    def walk(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Every file below a folder, with its `size`, `stamp`, `time` and number of `links`."""
        root = f"{self.url}/" if self.is_on_hub else self.path("")
        walk = hub.walk if self.is_on_hub else functools.partial(drivers.walk, self.fs)
        with self._naming("list", folder):
            for path, info in walk(root + folder):
                file = {"size": info["size"], "stamp": _stamp(info), "time": _time(info)}
                yield path[len(root) :], file | {"links": info.get("nlink", 1)}

    def listing(self, folder: str) -> dict[str, dict[str, Any]]:
        return dict(sorted(self.walk(folder), key=lambda file: file[0]))

    def remove(self, names: Iterable[str]) -> None:
        """Delete files, and the local folders that they leave empty."""

        def remove_one(name: str) -> None:
            with suppress(FileNotFoundError), self._naming("delete", name):
                self.fs.rm_file(self.path(name))
            if self.is_local:
                with suppress(OSError):
                    for parent in Path(name).parents[:-1]:
                        os.rmdir(self.path(str(parent)))

        deque(self.each(remove_one, names), maxlen=0)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Map a function over items in order. On a remote store, threads overlap the requests."""
        if self.is_local:
            return map(function, items)
        return map_ahead(function, items, drivers.REQUESTS_AT_ONCE)

    @contextmanager
    def _naming(self, verb: str, name: str) -> Iterator[None]:
        """Add the file's name and the attempted action to a driver's error, which has neither."""
        try:
            yield
        except Exception as error:
            if not is_system_failure(error) or hasattr(error, "response"):
                raise
            is_refused = isinstance(error, PermissionError) and drivers.is_anonymous(self.fs)
            advice = drivers.NO_CREDENTIALS * is_refused
            raise named_failure(error, f"{verb} {self.url}/{name}", advice) from error


def _new_digest(algorithm: Algorithm) -> Any:
    if algorithm == "sha256":
        return hashlib.sha256()
    import xxhash  # imported late, since a trainer's environment may lack it

    return xxhash.xxh3_128()


def _stamp(info: dict[str, Any]) -> str:
    # `created` is the inode's change time: unlike `mtime`, no program can set it back.
    return ":".join(str(info[key]) for key in ("size", "mtime", "created", "ETag") if key in info)


def _time(info: dict[str, Any]) -> float:
    written = info.get("mtime") or info.get("LastModified") or 0
    return float(written.timestamp() if isinstance(written, datetime) else written)
