"""Read a file on the Hub, and ask the Hub where it is only once.

The Hub rate-limits `/resolve/` requests. It answers each with a redirect to a signed address on
another host, which serves any number of requests until it expires. So each process keeps that
address, and resolves again only when it fails. This runs in trainers' environments too, so it works
with the client of any version of `huggingface_hub`.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from pretok_assets.hub_address import Address

Send = Callable[[str, str, Mapping[str, str]], Any]
"""Sends a request, given a method, a URL and headers. Like `requests` and `httpx`, it must follow
redirects without sending the `Authorization` header to another host."""

_MAX_LINKS = 10_000
_EXPIRED = (400, 401, 403, 404, 410)
_links: dict[str, str] = {}


def headers_for(url: str) -> dict[str, str]:
    """The headers for a request. The token is sent only to the Hub's own host."""
    from huggingface_hub import constants, utils

    if not _is_same_host(url, constants.ENDPOINT):
        return {}
    return utils.build_hf_headers()  # type: ignore[attr-defined]


def get_file(at: Address, send: Send, wanted: Mapping[str, str]) -> Any:
    """GET a file with the `wanted` headers, and return the response whatever its status."""
    from huggingface_hub import hf_hub_url

    url = hf_hub_url(at.repo, at.path, repo_type="dataset", revision=at.revision)

    def get(link: str) -> Any:
        response = None
        try:
            response = send("GET", link, {**headers_for(link), **wanted})
            return response
        finally:
            if link != url and (response is None or response.status_code >= 400):
                _links.pop(url, None)

    if link := _links.get(url):
        response = get(link)
        if link == url or response.status_code not in _EXPIRED:
            return response
        response.close()
    # Resolve without the `Range`, or the address would be signed for that range alone.
    response = send("HEAD" if wanted else "GET", url, headers_for(url))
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
    return get(link)


def _is_same_host(one: str, other: str) -> bool:
    return urlsplit(one)[:2] == urlsplit(other)[:2]
