"""What listing and reading need from a kind of storage."""

from abc import ABC, abstractmethod
from io import SEEK_SET, BufferedReader, RawIOBase
from typing import Literal, NamedTuple


class Node(NamedTuple):
    name: str
    url: str
    kind: Literal["file", "folder", "broken link", "pipe or device", "unconfirmed"]
    """An `unconfirmed` one is a remote file's address, which nobody has asked the server about."""
    size: int = 0
    version: str = ""
    real_url: str = ""
    """The address after resolving any symbolic links."""

    @property
    def identity(self) -> str:
        return self.real_url or self.url


class Ranged(RawIOBase):
    """A file of known size, whose `readinto` fetches bytes from `_position`."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0
        self.expected_stop = size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position


def expect(stream: BufferedReader, stop: int) -> None:
    """Say where the coming reads will probably end, so that little beyond it is downloaded."""
    if isinstance(stream.raw, Ranged):
        stream.raw.expected_stop = stop


class Storage(ABC):
    """Failures are `OSError`s whose `strerror` holds no credential.

    `EAGAIN` marks a failure that may be transient, so the address could well be right.
    """

    @abstractmethod
    def find(self, url: str) -> Node | None:
        """The file or folder with exactly this address."""

    @abstractmethod
    def children(self, folder: Node) -> list[Node]: ...

    @abstractmethod
    def open(self, url: str, size: int, version: str) -> BufferedReader:
        """Open a file, given the size and the version with which it was listed, or 0 and ""."""

    def name_in(self, url: str) -> str:
        return url.rpartition("/")[2]

    def can_seek(self, url: str) -> bool:
        """Whether the middle of a file can be read without fetching its start."""
        return True

    def pins_version(self, url: str) -> bool:
        """Whether a read fails rather than give bytes of another version than the listed one."""
        return False

    def is_unchanged(self, url: str, size: int, version: str) -> bool:
        node = self.find(url)
        return node is not None and (node.size, node.version) == (size, version)
