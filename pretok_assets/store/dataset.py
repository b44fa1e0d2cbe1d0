"""The dataset folder: the names of its files, and which manifest a location leads to."""

import hashlib
import json
import os
import re
from contextlib import suppress
from typing import Any

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.io.markers import STORE_MARKER
from pretok_assets.store.fetching import fetch, pinned
from pretok_assets.store.files import Store

FORMAT_VERSION = 2
"""Version 2 adds phases, validation splits and newer keys. A dataset without them is version 1."""
FOLDER = "dataset"
CARD = "README.md"
MANIFEST = "manifest.json"
CARD_MARK = "<!-- This card is written by pretok. -->"
_CHECKSUM = "<!-- Checksum of this card: "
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
BUILD = "[0-9a-f]{16}"
_BUILD_FILE = re.compile(
    rf"data/({BUILD})/(({SPLIT}|history)/\d+/\d+\.parquet|provenance/{SPLIT}-\d+\.parquet"
    r"|tokenizer/tokenizer(\.model|(_config)?\.json)|report(-[0-9a-f]{16})?\.html|manifest\.json)"
)


class NoSuchBuildError(PretokError):
    """A dataset lacks the build that was asked for."""


def data_path(build: str, split: str, number: int) -> str:
    """Zero-pad the names, since files stream in lexicographic order. A folder holds 1,000."""
    return f"data/{build}/{split}/{number // 1000:03d}/{number:06d}.parquet"


def data_pattern(build: str, split: str) -> str:
    return f"data/{build}/{split}/*/*.parquet"


def provenance_path(build: str, split: str, shard: int) -> str:
    return f"data/{build}/provenance/{split}-{shard:05d}.parquet"


def tokenizer_path(build: str, name: str) -> str:
    return f"data/{build}/tokenizer/{name}"


def report_path(build: str, suffix: str = "") -> str:
    return f"data/{build}/report{suffix}.html"


def manifest_path(build: str) -> str:
    """A build's own manifest. The one beside the card is a copy of the newest build's."""
    return f"data/{build}/{MANIFEST}"


def build_of(path: str) -> str | None:
    """The build that a file belongs to, or None if pretok did not name the file."""
    found = _BUILD_FILE.fullmatch(path)
    return found[1] if found else None


def read_card(folder: Store) -> str:
    return (fetch(folder, CARD) or b"").decode(errors="replace")


def with_checksum(card: str) -> str:
    """End a card with a hash of itself, by which a later release knows that nobody edited it."""
    return f"{card}\n{_CHECKSUM}{hashlib.sha256(card.encode()).hexdigest()[:16]} -->\n"


def has_own_checksum(card: str) -> bool:
    return card == with_checksum(card.rpartition(f"\n{_CHECKSUM}")[0])


def build_in_card(card: str) -> str | None:
    """The build that `load_dataset` reads. It is found without YAML, which a trainer may lack."""
    found = re.search(rf"data/({BUILD})/train/\*/", card.partition("\n---")[0])
    return found[1] if found else None


def build_in_manifest(folder: Store) -> str | None:
    """The build of the manifest beside the card, in any version of the format."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        found = re.fullmatch(BUILD, json.loads(fetch(folder, MANIFEST) or b"")["build"])
        return found[0] if found else None
    return None


def parse_location(location: str | os.PathLike[str]) -> tuple[Store, str | None]:
    """Split `DATASET@BUILD` into its folder and its build. A bare `DATASET` names no build."""
    whole = Store.at(location)
    found = re.fullmatch(f"(.+)@({BUILD})", whole.url, re.DOTALL)
    if found and not os.path.isdir(whole.url):
        return Store.at(found[1]), found[2]
    return whole, None


def locate(location: str | os.PathLike[str]) -> tuple[Store, str | None]:
    """Parse a location and, on the Hub, pin its folder to a commit that has the build."""
    folder, build = parse_location(location)
    return pinned(folder, build), build


def manifest_json(folder: Store, build: str | None = None) -> dict[str, Any]:
    """Load a build's manifest as JSON. By default that is the build that the card names."""
    if folder.is_local and not os.path.isdir(folder.url):
        raise RecipeError(
            f"{folder.url} is not a folder. Give the dataset folder, which by default is "
            f"builds/NAME/{FOLDER} beside the recipe. For an older build, add `@` and all 16 "
            "digits of its name."
        )
    wanted = build or build_in_card(read_card(folder))
    manifest = _load(folder, MANIFEST)
    if wanted and not (manifest and manifest.get("build") == wanted):
        manifest = _load(folder, manifest_path(wanted)) or (None if build else manifest)
    if manifest:
        return manifest
    if fetch(folder, STORE_MARKER) is not None:
        raise RecipeError(f"This is a store. Give its dataset folder: {folder.url}/{FOLDER}")
    if build:
        raise NoSuchBuildError(
            f"{folder.url} holds no sealed build {build}. `pretok versions` lists its builds."
        )
    raise PretokError(f"{folder.url} holds no sealed dataset: it has no {MANIFEST}.")


def _load(folder: Store, path: str) -> dict[str, Any] | None:
    """Check only that the manifest's format version can be read."""
    if (content := fetch(folder, path)) is None:
        return None
    try:
        manifest: dict[str, Any] = json.loads(content)
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PretokError(f"{path} in {folder.url} is not a pretok manifest.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise PretokError(
            f"{path} has format version {version!r}, and this pretok reads up to "
            f"version {FORMAT_VERSION}. Upgrade pretok."
        )
    return manifest
