"""Find the corpus files below a folder or a glob, in the same way in every kind of storage."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import islice

from fsspec.utils import glob_translate

from pretok_assets.io import storage
from pretok_assets.io.markers import EXPORT_RECORD, STORE_MARKER
from pretok_assets.io.storage import Node
from pretok_assets.recipe import Source
from pretok_assets.sources.formats import ARCHIVE, file_type
from pretok_assets.sources.saved import BOOKKEEPING, layout_of

OUTPUT_MARKERS = frozenset({STORE_MARKER, EXPORT_RECORD})
WILDCARD = re.compile(r"[*?\[]")

_HIDDEN = re.compile(r"\.|(?:__MACOSX|__pycache__|_temporary|_delta_log)$")
_METADATA = re.compile(
    r"(?:readme(?:[._-][a-z]{2}(?:[_-][a-z]{2})?)?|licen[cs]e)(?:\.(?:md|txt|rst))?"
    r"|(?:dataset_infos?|dataset_dict|dataset-metadata|checksums)\.json"
    r"|_success|_(?:common_)?metadata|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_MAY_HOLD_CHECKSUMS = re.compile(r"sha[-_]?\d|md5|sums|checksum|hashes", re.IGNORECASE)
_CHECKSUM_LINE = re.compile(rb"^(?:\w+ \(.*\) = )?[0-9a-fA-F]{32,128}(?:\s|$)", re.MULTILINE)


def is_hidden_or_metadata(path: str) -> bool:
    """Whether a path is hidden or is metadata, or lies in a folder that is."""
    return any(_HIDDEN.match(name) or _METADATA.fullmatch(name) for name in path.split("/"))


def excluding(patterns: Iterable[str], path: str) -> list[str]:
    """The patterns that match this path, or a folder on its way, at any depth."""
    return [pattern for pattern in patterns if _at_any_depth(pattern).match(path)]


@lru_cache(maxsize=256)
def _at_any_depth(pattern: str) -> re.Pattern[str]:
    inner = pattern.removeprefix("./").removesuffix("/**").strip("/")
    return re.compile("|".join(map(glob_translate, (f"**/{inner}", f"**/{inner}/**"))))


class Glob:
    """A glob, relative to its fixed folder. A folder that matches is taken whole."""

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
        """Whether the pattern explicitly asks for a name that is usually passed over."""
        return any(not WILDCARD.match(part) and fnmatchcase(name, part) for part in self._parts)


@dataclass
class Walk:
    """The files of one entry, by relative path. A folder that is passed over ends in `/`."""

    source: Source
    glob: Glob | None = None
    files: dict[str, Node] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)
    declared: dict[str, str] = field(default_factory=dict)
    recorded: dict[str, str | None] = field(default_factory=dict)
    """`declared` and `recorded` are as in `SavedFolder`, but keyed by path."""
    excluded_by: set[str] = field(default_factory=set)
    lines: dict[str, int] = field(default_factory=dict)
    """For a `urls` list, the line of each address."""

    def visit(self, folder: Node) -> None:
        self._visit(folder, "", self.glob, frozenset())
        # Beside other corpus files, an archive is more often a copy of them than more text.
        packed = [path for path in self.files if file_type(path).format in (ARCHIVE, "wet")]
        if len(packed) < len(self.files) and not self.source.format:
            self.passed_over += [f"{path} (to read it, name it in `path`)" for path in packed]
            for path in packed:
                del self.files[path]

    def excludes(self, path: str) -> bool:
        self.excluded_by.update(patterns := excluding(self.source.exclude, path))
        return bool(patterns)

    def _visit(self, folder: Node, prefix: str, glob: Glob | None, above: frozenset[str]) -> None:
        """Walk a folder. `glob` is None once it has matched, and `above` detects link loops."""
        nodes = {node.name: node for node in storage.of(folder.url).children(folder)}
        if OUTPUT_MARKERS & nodes.keys() or folder.identity in above:
            self.passed_over.append(prefix or "./")
            return
        layout, before = layout_of(nodes, self.source.split, glob is None), len(self.files)
        for name, node in nodes.items():
            path, is_folder = prefix + name, node.kind == "folder"
            matched = glob is None or glob.matches(path)
            if not (matched or (is_folder and glob and glob.may_match_below(path))):
                continue
            if self.excludes(path) or (
                name in BOOKKEEPING and (layout.declared or layout.recorded)
            ):
                continue
            count = len(self.files)
            if not (self._is_corpus(node) if layout.members is None else name in layout.members):
                self.passed_over.append(f"{path}/" if is_folder else path)
            elif is_folder:
                self._visit(node, f"{path}/", None if matched else glob, above | {folder.identity})
            else:
                self.files[path] = node
            if name in layout.declared:
                added = islice(reversed(self.files), len(self.files) - count)
                self.declared |= dict.fromkeys(added, layout.declared[name])
            elif name in layout.recorded:
                self.recorded[path] = layout.recorded[name]
        # Refuse the folder only if files were taken from it, since a glob may just pass through.
        if layout.refusal and len(self.files) > before:
            raise ValueError(f"{prefix.rstrip('/') or 'it'} {layout.refusal}")

    def _is_corpus(self, node: Node) -> bool:
        if node.kind == "pipe or device" or (
            is_hidden_or_metadata(node.name) and not (self.glob and self.glob.asks_for(node.name))
        ):
            return False
        is_readable = self.source.format or file_type(node.name).format
        return node.kind == "folder" or bool(
            is_readable and not lists_checksums(node.name, partial(_head, node))
        )


def lists_checksums(name: str, head: Callable[[], bytes]) -> bool:
    """Whether a file lists checksums, by both its name and its start. Either alone may mislead."""
    return bool(_MAY_HOLD_CHECKSUMS.search(name) and _CHECKSUM_LINE.search(head()[:256]))


def _head(node: Node) -> bytes:
    if node.kind != "file":
        return b""
    with storage.of(node.url).open(node.url, node.size, node.version) as file:
        storage.expect(file, 256)
        return file.read(256)
