"""Find the corpus files below a folder or a glob, in the same way in every place."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from fsspec.utils import glob_translate

from pretok_assets.markers import EXPORT_RECORD, STORE_MARKER
from pretok_assets.recipe import Source
from pretok_assets.sources import places
from pretok_assets.sources.formats import file_type
from pretok_assets.sources.places import Node
from pretok_assets.sources.splits import choose_split

OUTPUT_MARKERS = frozenset({STORE_MARKER, EXPORT_RECORD})
WILDCARD = re.compile(r"[*?\[]")

_HIDDEN = re.compile(r"\.|(?:__MACOSX|__pycache__|_temporary|_delta_log)$")
_METADATA = re.compile(
    r"(?:readme(?:[._-][a-z]{2}(?:[_-][a-z]{2})?)?|licen[cs]e)(?:\.(?:md|txt|rst))?"
    r"|(?:dataset_infos?|dataset_dict|dataset-metadata)\.json"
    r"|_success|_(?:common_)?metadata|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_MAX_METADATA_BYTES = 1 << 24


class Glob:
    """A pattern below its fixed folder. Matching a folder takes all that is in it."""

    def __init__(self, pattern: str) -> None:
        self._parts = pattern.split("/")
        self.matches = re.compile(glob_translate(pattern)).match

    def may_match_below(self, folder: str) -> bool:
        names = folder.split("/")
        for name, part in zip(names, self._parts, strict=False):
            if part == "**":
                return True
            if not fnmatchcase(name, part):
                return False
        return len(names) < len(self._parts)

    def asks_for(self, name: str) -> bool:
        """Whether the pattern spells out the start of a name that is usually passed over."""
        return any(not WILDCARD.match(part) and fnmatchcase(name, part) for part in self._parts)


@dataclass
class Walk:
    """What one entry holds, by path below it. A folder that is passed over ends in `/`."""

    source: Source
    glob: Glob | None = None
    files: dict[str, Node] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)
    found_split: bool = False

    def visit(self, folder: Node) -> None:
        self._visit(folder, "", self.glob, frozenset())

    def _visit(self, folder: Node, prefix: str, glob: Glob | None, above: frozenset[str]) -> None:
        """`glob` is what is still to be matched, and `above` guards against links in a loop."""
        nodes = {node.name: node for node in places.of(folder.url).children(folder)}
        if OUTPUT_MARKERS & nodes.keys() or folder.identity in above:
            self.passed_over.append(prefix or "./")
            return
        members = self._saved_members(nodes, is_taken_whole=glob is None)
        for name, node in nodes.items():
            path, is_folder = prefix + name, node.kind == "folder"
            matched = glob is None or glob.matches(path)
            if not (matched or (is_folder and glob and glob.may_match_below(path))):
                continue
            if not (self._is_corpus(node) if members is None else name in members):
                self.passed_over.append(f"{path}/" if is_folder else path)
            elif is_folder:
                self._visit(node, f"{path}/", None if matched else glob, above | {folder.identity})
            else:
                self.files[path] = node

    def _is_corpus(self, node: Node) -> bool:
        is_aside = _HIDDEN.match(node.name) or _METADATA.fullmatch(node.name)
        if node.kind == "pipe or device" or (
            is_aside and not (self.glob and self.glob.asks_for(node.name))
        ):
            return False
        return node.kind == "folder" or bool(self.source.format or file_type(node.name).format)

    def _saved_members(self, nodes: dict[str, Node], is_taken_whole: bool) -> set[str] | None:
        """What a `save_to_disk` folder says it holds. Saving again leaves stale files beside it."""
        state = _metadata(nodes.get("state.json"))
        splits = _metadata(nodes.get("dataset_dict.json")).get("splits")
        if splits and (is_taken_whole or self.source.split):
            members = {choose_split(self.source.split, splits)}
            self.found_split = True
        elif "_data_files" in state:
            members = {file["filename"] for file in state["_data_files"]}
            self.found_split |= state.get("_split") == self.source.split
        else:
            return None
        if missing := sorted(members - nodes.keys()):
            raise ValueError(f"it is a `save_to_disk` folder that has lost {missing[0]}")
        return members


def _metadata(node: Node | None) -> dict[str, Any]:
    """The object in a JSON file, or nothing if it is some other file of that name."""
    if node and node.kind == "file" and node.size < _MAX_METADATA_BYTES:
        with places.of(node.url).open(node.url, node.size) as file, suppress(ValueError):
            if isinstance(content := json.load(file), dict):
                return content
    return {}
