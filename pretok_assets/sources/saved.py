"""Folders that say which of their files are the data. Stale files often lie beside those."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pretok_assets.io import storage
from pretok_assets.io.storage import Node
from pretok_assets.sources.splits import choose_split

BOOKKEEPING = frozenset({"state.json", "dataset_info.json", "dataset_dict.json"})
_MAX_METADATA_BYTES = 1 << 24
_ICEBERG = re.compile(r"(v\d+|\d+-[-\w]+)(\.gz)?\.metadata\.json")


@dataclass(frozen=True)
class SavedFolder:
    members: set[str] | None = None
    """The names that hold data, where the folder lists them."""
    declared: dict[str, str] = field(default_factory=dict)
    """The split of each name, in a saved `DatasetDict` or a `datasets` cache."""
    recorded: dict[str, str | None] = field(default_factory=dict)
    """For each file of a saved `Dataset`, the split that it was loaded as."""
    refusal: str = ""
    """Why no file can be taken from here. It continues "<folder> ..."."""


def layout_of(nodes: Mapping[str, Node], split: str | None, is_taken_whole: bool) -> SavedFolder:
    state = _metadata(nodes.get("state.json"))
    splits = _metadata(nodes.get("dataset_dict.json")).get("splits")
    if table := _table_in(nodes.get):
        return SavedFolder(refusal=f"is {table}")
    if splits and "_data_files" in state:
        return SavedFolder(
            refusal="holds both a saved Dataset and a saved DatasetDict, so one is stale. "
            "Save the right one to an empty folder"
        )
    if splits:
        members = {choose_split(split, splits)} if is_taken_whole or split else None
        return SavedFolder(members and _present(members, nodes), {name: name for name in splits})
    if "_data_files" in state:
        members = _present({file["filename"] for file in state["_data_files"]}, nodes)
        return SavedFolder(members, recorded=dict.fromkeys(members, state.get("_split")))
    cached = _cached(nodes)
    return SavedFolder(set(cached) or None, cached)


def refuse_table_above(folder: Node) -> None:
    url, find = folder.identity, storage.of(folder.url).find
    while (url := url.rpartition("/")[0]).count("/") >= (4 if url.startswith("hf://") else 2):
        with suppress(OSError):  # the right to read a folder need not reach above it
            if table := _table_in(lambda name: find(f"{url}/{name}")):
                raise ValueError(f"it lies inside {table}")


def _table_in(find: Callable[[str], Node | None]) -> str | None:
    """Describe the table that a folder holds, if it is of a kind that keeps its old files."""
    kinds = [
        kind for name, kind in (("_delta_log", "a Delta"), (".hoodie", "a Hudi")) if find(name)
    ]
    if (metadata := find("metadata")) and metadata.kind == "folder":
        names = (node.name for node in storage.of(metadata.url).children(metadata))
        kinds += ["an Iceberg" for name in names if _ICEBERG.match(name)]
    advice = "Export its current rows to Parquet, or list its current files in `urls`"
    fault = f"table, which keeps files that were removed from it. {advice}"
    return f"{kinds[0]} {fault}" if kinds else None


def _present(members: set[str], nodes: Mapping[str, Node]) -> set[str]:
    if missing := sorted(members - nodes.keys()):
        raise ValueError(f"it is a `save_to_disk` folder that has lost {missing[0]}")
    return members


def _cached(nodes: Mapping[str, Node]) -> dict[str, str]:
    """Map each data file of a `datasets` cache to its split, ignoring `map` and `filter` caches."""
    info = _metadata(nodes.get("dataset_info.json"))
    stem = info.get("dataset_name") or info.get("builder_name")
    shard = re.compile(rf"{re.escape(str(stem))}-([\w.]+)(?:-\d+-of-\d+)?\.arrow")
    return {found[0]: found[1] for found in map(shard.fullmatch, nodes) if stem and found}


def _metadata(node: Node | None) -> dict[str, Any]:
    """Load a JSON object, or return an empty one if the file is absent or holds something else."""
    if node and node.kind == "file" and node.size < _MAX_METADATA_BYTES:
        with (
            storage.of(node.url).open(node.url, node.size, node.version) as file,
            suppress(ValueError),
        ):
            if isinstance(content := json.load(file), dict):
                return content
    return {}
