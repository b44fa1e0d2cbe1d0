"""Local files. An address holds a path's bytes, percent-encoded, so no locale can change it."""

import os
import stat
from io import BufferedReader
from urllib.parse import quote_from_bytes, unquote_to_bytes

from pretok_assets.io.base import Node, Storage


def address(path: str) -> str:
    return _url(path.encode(errors="surrogateescape"))


class Disk(Storage):
    def find(self, url: str) -> Node | None:
        path = _path(url)
        if not os.path.lexists(path):
            return None
        return _node(path, os.path.basename(path), url, _url(os.path.realpath(path)))

    def children(self, folder: Node) -> list[Node]:
        nodes = []
        with os.scandir(_path(folder.url)) as entries:
            for entry in entries:
                tail = f"/{quote_from_bytes(entry.name)}"
                is_link = entry.is_symlink()
                real_url = _url(os.path.realpath(entry)) if is_link else folder.identity + tail
                nodes.append(_node(entry.path, entry.name, folder.url + tail, real_url))
        return nodes

    def open(self, url: str, size: int, version: str) -> BufferedReader:
        return open(_path(url), "rb")

    def is_unchanged(self, url: str, size: int, version: str) -> bool:
        node = _node(_path(url), b"", url, url)
        return (node.size, node.version) == (size, version)


def _url(path: bytes) -> str:
    return f"file://{quote_from_bytes(path)}"


def _path(url: str) -> bytes:
    return unquote_to_bytes(url.removeprefix("file://"))


def _node(path: bytes, raw_name: bytes, url: str, real_url: str) -> Node:
    name = raw_name.decode(errors="backslashreplace")
    try:
        status = os.stat(path)
    except PermissionError:
        raise
    except OSError:
        return Node(name, url, "broken link")
    if stat.S_ISREG(status.st_mode):
        # A program can set the modification time back, but not the change time.
        version = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
        return Node(name, url, "file", status.st_size, version, real_url)
    is_folder = stat.S_ISDIR(status.st_mode)
    return Node(name, url, "folder" if is_folder else "pipe or device", real_url=real_url)
