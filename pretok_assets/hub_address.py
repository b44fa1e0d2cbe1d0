"""Addresses on the Hugging Face Hub: `hf://datasets/owner/name[@revision]/path`."""

import errno
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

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
