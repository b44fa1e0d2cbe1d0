"""Datasets on the Hugging Face Hub, at `hf://datasets/owner/name[@revision]/path`.

An address is pinned to a commit before it is listed, so what it names can never change. A file's
version is the hash of its content, so a commit that leaves it alone does not make it stale.
"""

import errno
import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import httpx2
from huggingface_hub import HfApi, RepoFile, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from pretok_assets.hub_address import Address
from pretok_assets.retries import PassingFault
from pretok_assets.sources.places.base import Node, Place
from pretok_assets.sources.places.web import Download, require_success, retrying

T = TypeVar("T")


def describe(repo: str, revision: str) -> tuple[str, list[dict[str, Any]]]:
    """The commit that a revision stands for now, and the `configs` of its card."""
    info = _ask(lambda: HfApi().dataset_info(repo, revision=revision, expand=["sha", "cardData"]))
    return str(info.sha), (info.card_data.get("configs") if info.card_data else None) or []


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
        at = Address.parse(url)
        link = hf_hub_url(at.repo, at.path, repo_type="dataset", revision=at.revision)
        return io.BufferedReader(Download(link, size, build_hf_headers()))

    def is_unchanged(self, url: str, size: int, version: str) -> bool:
        return True


@lru_cache(maxsize=256)
def _tree(folder: str) -> dict[str, Node]:
    at = Address.parse(folder)
    tree = partial(HfApi().list_repo_tree, revision=at.revision, repo_type="dataset")
    nodes = {}
    for item in _ask(lambda: list(tree(at.repo, at.path or None))):
        name = item.path.rpartition("/")[2]
        if isinstance(item, RepoFile):
            version = item.lfs.sha256 if item.lfs else item.blob_id
            nodes[name] = Node(name, f"{folder}/{name}", "file", item.size, version)
        else:
            nodes[name] = Node(name, f"{folder}/{name}", "folder")
    return nodes


def _ask(question: Callable[[], T]) -> T:
    def attempt() -> T:
        try:
            return question()
        except HfHubHTTPError as error:
            require_success(error.response.status_code, error.response.headers)
            raise
        except OfflineModeIsEnabled:
            raise OSError(errno.ENETDOWN, "HF_HUB_OFFLINE is set") from None
        except httpx2.TransportError as error:
            raise PassingFault(f"the connection failed ({type(error).__name__})") from None

    return retrying(attempt)
