"""The kind of storage that a URL is in."""

from pretok_assets.io.base import Node, Ranged, Storage, expect
from pretok_assets.io.bucket import Bucket
from pretok_assets.io.disk import Disk
from pretok_assets.io.hub import Hub
from pretok_assets.io.web import Web

__all__ = ["Node", "Ranged", "expect", "is_local", "of"]

_BY_SCHEME = {"file": Disk(), "http": Web(), "https": Web(), "hf": Hub()}


def is_local(url: str) -> bool:
    return url.startswith("file://")


def of(url: str) -> Storage:
    return _BY_SCHEME.get(url.partition("://")[0].lower(), Bucket())
