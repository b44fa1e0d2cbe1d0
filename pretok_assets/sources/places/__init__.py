"""The places where files are kept. Each remote one is imported when it is first needed."""

from functools import cache

from pretok_assets.sources.places.base import Node, Place, Ranged, expect
from pretok_assets.sources.places.disk import Disk

__all__ = ["Node", "Place", "Ranged", "expect", "is_local", "of"]


def is_local(url: str) -> bool:
    return url.startswith("file://")


def of(url: str) -> Place:
    return _for_scheme(url.partition("://")[0].lower())


@cache
def _for_scheme(scheme: str) -> Place:
    match scheme:
        case "file":
            return Disk()
        case "http" | "https":
            from pretok_assets.sources.places.web import Web

            return Web()
        case "hf":
            from pretok_assets.sources.places.hub import Hub

            return Hub()
        case _:
            from pretok_assets.sources.places.bucket import Bucket

            return Bucket()
