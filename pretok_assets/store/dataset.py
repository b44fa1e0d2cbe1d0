"""The dataset folder: the names of its files, and the versions of its format."""

import json
import os
import re
from typing import Any

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.markers import STORE_MARKER
from pretok_assets.store.fetching import fetch
from pretok_assets.store.files import Store

FORMAT_VERSION = 2
"""Version 2 adds phases, validation splits and newer keys. A dataset without them is version 1."""
FOLDER = "dataset"
CARD = "README.md"
MANIFEST = "manifest.json"
CARD_MARK = "<!-- This card is written by pretok. -->"
PLACEHOLDER_CARD = f"""\
---
configs:
- config_name: default
  data_files:
  - split: train
    path: data/not-sealed-yet/*.parquet
---
{CARD_MARK}

This dataset is still being written. Loading it fails on purpose until it is whole.
"""

SPLIT = "(train|test|validation_[A-Za-z0-9_]+)"
_BUILD_FILE = re.compile(
    rf"data/([0-9a-f]{{16}})/({SPLIT}/\d+/\d+\.parquet|provenance/{SPLIT}-\d+\.parquet"
    r"|tokenizer/tokenizer(\.model|(_config)?\.json)|report\.html)"
)


def data_path(build: str, split: str, number: int) -> str:
    """Zero-pad the names, since files stream in lexicographic order. A folder holds 1,000."""
    return f"data/{build}/{split}/{number // 1000:03d}/{number:06d}.parquet"


def data_pattern(build: str, split: str) -> str:
    return f"data/{build}/{split}/*/*.parquet"


def provenance_path(build: str, split: str, shard: int) -> str:
    return f"data/{build}/provenance/{split}-{shard:05d}.parquet"


def tokenizer_path(build: str, name: str) -> str:
    return f"data/{build}/tokenizer/{name}"


def report_path(build: str) -> str:
    return f"data/{build}/report.html"


def build_of(path: str) -> str | None:
    """The build that a file belongs to, or None if pretok did not name the file."""
    found = _BUILD_FILE.fullmatch(path)
    return found[1] if found else None


def manifest_json(folder: Store) -> dict[str, Any]:
    """Load the manifest as JSON, and check only that its format version can be read."""
    if folder.is_local and not os.path.isdir(folder.url):
        raise RecipeError(
            f"{folder.url} is not a folder. Give the dataset folder, which by default is "
            f"builds/NAME/{FOLDER} beside the recipe."
        )
    content = fetch(folder, MANIFEST)
    if content is None:
        if fetch(folder, STORE_MARKER) is not None:
            raise RecipeError(f"This is a store. Give its dataset folder: {folder.url}/{FOLDER}")
        raise PretokError(f"{folder.url} holds no sealed dataset: it has no {MANIFEST}.")
    try:
        manifest: dict[str, Any] = json.loads(content)
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PretokError(f"{MANIFEST} in {folder.url} is not a pretok manifest.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise PretokError(
            f"{MANIFEST} has format version {version!r}, and this pretok reads up to "
            f"version {FORMAT_VERSION}. Upgrade pretok."
        )
    return manifest
