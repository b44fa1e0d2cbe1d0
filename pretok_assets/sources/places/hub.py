"""Datasets on the Hugging Face Hub, at `hf://datasets/owner/name[@revision]/path`.

An address is pinned to a commit before it is listed, so what it names can never change. A file's
version is the hash of its content, so a commit that leaves it alone does not make it stale.

It calls the Hub's HTTP API itself, because the client's listing takes no time limit.
"""

import errno
import io
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

from huggingface_hub import constants, is_offline_mode

from pretok_assets.hub_address import Address
from pretok_assets.hub_links import get_file, headers_for
from pretok_assets.sources.places.base import Node, Place
from pretok_assets.sources.places.download import Download, require_success, retrying, send


def describe(repo: str, revision: str) -> tuple[str, list[dict[str, Any]]]:
    """The commit that a revision stands for now, and the `configs` of its card."""
    info = next(_pages(f"{repo}/revision/{quote(revision, safe='')}?expand=sha&expand=cardData"))
    return info["sha"], (info.get("cardData") or {}).get("configs") or []


class Hub(Place):
    def find(self, url: str) -> Node | None:
        if not Address.parse(url).path:
            return Node("", url, "folder")
        try:
            folder, _, name = url.rpartition("/")
            return _tree(folder).get(name)
        except FileNotFoundError:
            return None

    def children(self, folder: Node) -> list[Node]:
        return list(_tree(folder.url).values())

    def open(self, url: str, size: int, version: str) -> io.BufferedReader:
        return io.BufferedReader(Download(partial(get_file, Address.parse(url), send), size))

    def is_unchanged(self, url: str, size: int, version: str) -> bool:
        return True


@lru_cache(maxsize=256)
def _tree(folder: str) -> dict[str, Node]:
    at, nodes = Address.parse(folder), {}
    pages = _pages(f"{at.repo}/tree/{at.revision}/{quote(at.path, safe='')}".rstrip("/"))
    for item in (item for page in pages for item in page):
        name = item["path"].rpartition("/")[2]
        if item["type"] == "file":
            version = (item.get("lfs") or item)["oid"]
            nodes[name] = Node(name, f"{folder}/{name}", "file", item["size"], version)
        else:
            nodes[name] = Node(name, f"{folder}/{name}", "folder")
    return nodes


def _pages(route: str) -> Iterator[Any]:
    """Yield an API route's pages. Each is retried alone, so a long listing survives rate limits."""
    if is_offline_mode():
        raise OSError(errno.ENETDOWN, "HF_HUB_OFFLINE is set")
    url: str | None = f"{constants.ENDPOINT}/api/datasets/{route}"
    while url:
        page, url = retrying(partial(_page, url))
        yield page


def _page(url: str) -> tuple[Any, str | None]:
    with send("GET", url, headers_for(url)) as response:
        require_success(response)
        return response.json(), response.links.get("next", {}).get("url")
