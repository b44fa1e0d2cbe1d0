"""Datasets on the Hugging Face Hub, at `hf://datasets/owner/name[@revision]/path`.

An address is pinned to a commit before it is listed, so what it names can never change. A file's
version is the hash of its content, so a commit that leaves it alone does not make it stale.

Of `huggingface_hub` it uses only the settings and the token, which every version gives alike. That
library's listings take no time limit, and its retries log signed addresses.
"""

import errno
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, unquote, urlsplit

from pretok_assets.io import http
from pretok_assets.io.base import Node, Storage
from pretok_assets.io.retries import FOR_DATASETS, FOR_SOURCES, Patience, retrying

if TYPE_CHECKING:
    from requests import Response

_MAX_LINKS = 10_000
_EXPIRED = (400, 401, 403, 404, 410)
_links: dict[str, str] = {}
_RELEASE_TAG = re.compile("[0-9a-f]{16}-[0-9a-f]{8}")
"""The build's name, and a hash of its card and manifest."""
_ADDRESS = re.compile(
    r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?", re.DOTALL
)


@dataclass(frozen=True)
class Address:
    repo: str
    revision: str
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        if not (found := _ADDRESS.fullmatch(url)):
            raise OSError(errno.EINVAL, "it should read hf://datasets/owner/name[@revision]/path")
        return cls(found[1], unquote(found[2] or "main"), (found[3] or "").strip("/"))

    def __str__(self) -> str:
        return f"hf://datasets/{self.repo}@{self.revision}/{self.path}".rstrip("/")


def release_tags(tags: Iterable[str], build: str = "") -> list[str]:
    """The tags that name a release of this build, or of any."""
    return [tag for tag in tags if _RELEASE_TAG.fullmatch(tag) and tag.startswith(build)]


def tags(repo: str) -> list[str]:
    return [tag["name"] for tag in next(_pages(f"{repo}/refs", FOR_DATASETS))["tags"]]


def describe(repo: str, revision: str, patience: Patience = FOR_SOURCES) -> Any:
    """A revision's current commit as `sha`, with any `cardData` and `lastModified`."""
    fields = "expand=sha&expand=cardData&expand=lastModified"
    return next(_pages(f"{repo}/revision/{quote(revision, safe='')}?{fields}", patience))


class Hub(Storage):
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
        return io.BufferedReader(http.Download(partial(get_file, url), size))

    def is_unchanged(self, url: str, size: int, version: str) -> bool:
        return True


@lru_cache(maxsize=256)
def _tree(folder: str) -> dict[str, Node]:
    nodes = {}
    for item in _entries(Address.parse(folder)):
        name = item["path"].rpartition("/")[2]
        if item["type"] == "file":
            version = (item.get("lfs") or item)["oid"]
            nodes[name] = Node(name, f"{folder}/{name}", "file", item["size"], version)
        else:
            nodes[name] = Node(name, f"{folder}/{name}", "folder")
    return nodes


def walk(folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the address and the details of every file below a folder."""
    at = Address.parse(folder)
    for item in _entries(at, "?recursive=true"):
        if item["type"] == "file":
            yield f"{folder}/" + item["path"].removeprefix(f"{at.path}/"), item


def _entries(at: Address, query: str = "") -> Iterator[dict[str, Any]]:
    route = f"{at.repo}/tree/{at.revision}/{quote(at.path, safe='')}".rstrip("/")
    return (item for page in _pages(route + query) for item in page)


def _pages(route: str, patience: Patience = FOR_SOURCES) -> Iterator[Any]:
    """Yield an API route's pages. Each is retried alone, so a long listing survives rate limits."""
    from huggingface_hub import constants

    url: str | None = f"{constants.ENDPOINT}/api/datasets/{route}"
    while url:
        page, url = retrying(partial(_page, url), http.classify, patience, "ask the Hub")
        yield page


def _page(url: str) -> tuple[Any, str | None]:
    http.require_success(response := _send("GET", url, {}))
    return response.json(), response.links.get("next", {}).get("url")


def get_file(address: str, wanted: Mapping[str, str]) -> "Response":
    """GET a file with the `wanted` headers, and return the response whatever its status.

    The Hub rate-limits `/resolve/` requests. It redirects each to a signed link on another host,
    which serves any number of requests until it expires. So each process keeps its links.
    """
    from huggingface_hub import hf_hub_url

    at = Address.parse(address)
    url = hf_hub_url(at.repo, at.path, repo_type="dataset", revision=at.revision)
    if link := _links.get(url):
        response = _send("GET", link, wanted)
        if link == url or response.status_code not in _EXPIRED:
            return response
        response.close()
        _links.pop(url, None)
    # Resolve without the `Range`, or the link would be signed for that range alone.
    response = _send("HEAD" if wanted else "GET", url, {})
    link = str(response.url)
    # Some stores sign for GET alone, so only the Hub's own refusal of a HEAD counts.
    if response.status_code >= 400 and (not wanted or _is_same_host(link, url)):
        return response
    if re.fullmatch("[0-9a-f]{40}", at.revision):  # a branch may move
        if len(_links) >= _MAX_LINKS:
            _links.clear()
        _links[url] = link
    if not wanted:
        return response
    response.close()
    return _send("GET", link, wanted)


def _send(method: str, url: str, headers: Mapping[str, str]) -> "Response":
    """The token is sent only to the Hub's own host."""
    from huggingface_hub import constants
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    if constants.HF_HUB_OFFLINE:
        raise OSError(errno.ENETDOWN, "HF_HUB_OFFLINE is set")
    own = build_hf_headers() if _is_same_host(url, constants.ENDPOINT) else {}
    return http.send(method, url, {**own, **headers})


def _is_same_host(one: str, other: str) -> bool:
    return urlsplit(one)[:2] == urlsplit(other)[:2]
