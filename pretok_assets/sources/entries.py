"""Expand one entry of `path`, or a `urls` list, into files, keyed by their relative paths."""

import re
from collections import Counter
from dataclasses import replace
from threading import Lock
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from pretok_assets.io import hub, storage
from pretok_assets.io.disk import address
from pretok_assets.io.storage import Node
from pretok_assets.recipe import Source
from pretok_assets.recipe.public import public_location
from pretok_assets.sources.formats import ARCHIVE, file_type
from pretok_assets.sources.saved import refuse_table_above
from pretok_assets.sources.splits import (
    choose_split,
    refuse_mixing,
    splits_by_card,
    splits_by_name,
)
from pretok_assets.sources.walking import WILDCARD, Glob, Walk

MAX_LIST_BYTES = 100_000_000
# Whoever serves a list must not be able to put this machine's own files into a dataset.
_REMOTE = re.compile(r"(?:https?|hf|s3|gs)://")


class Expander:
    """Lists entries, resolving each Hub revision only once. Raises `OSError` or `ValueError`."""

    def __init__(self) -> None:
        self._revisions: dict[tuple[str, str], dict[str, Any]] = {}
        self._lock = Lock()

    def path(self, source: Source, location: str) -> Walk:
        """List one entry of `path`. An entry that is a single file gets the empty relative path."""
        url, configs = self._pin(location)
        walk, root = _walked(source, url)
        _settle_split(walk, root, configs)
        return walk

    def attributes(self, source: Source, location: str) -> Walk:
        """List one entry of `attributes`, whatever splits its files belong to."""
        return _walked(Source.model_construct(name=source.name), self._pin(location)[0])[0]

    def urls(self, source: Source, location: str) -> Walk:
        """List the files in a `urls` list.

        They are keyed by file name, so that neither a mirror nor an added line changes any key.
        """
        listed = self._read_list(self._pin(location)[0])
        nodes = [
            _file_at(url, line) if storage.is_local(url) else _unconfirmed(url)
            for url, line in listed.items()
        ]
        names = Counter(node.name for node in nodes)
        walk = Walk(source, lines=listed)
        for number, node in enumerate(nodes):
            path = node.name if names[node.name] == 1 else _path_in_storage(node.url)
            if not walk.excludes(_path_in_storage(node.url)):
                walk.files[f"{number}/{path}" if path in walk.files else path] = node
        _settle_split(walk, None, [])
        return walk

    def _read_list(self, url: str) -> dict[str, int]:
        """Return each distinct address in the list, with its line number."""
        node = storage.of(url).find(url)
        if not node or node.kind != "file":
            raise ValueError("there is no such file")
        with storage.of(url).open(url, node.size, node.version) as file:
            content = file.read(MAX_LIST_BYTES + 1)
        if len(content) > MAX_LIST_BYTES:
            raise ValueError("it is over 100 MB, too large for a list of addresses")
        listed: dict[str, int] = {}
        for number, raw in enumerate(content.splitlines(), 1):
            if (line := raw.decode("utf-8-sig").strip()) and not line.startswith("#"):
                if not storage.is_local(url) and not _REMOTE.match(line):
                    raise ValueError(f"line {number} is not the URL of a remote file")
                if "://" in line:
                    listed.setdefault(self._pin(line)[0], number)
                else:
                    listed.setdefault(urljoin(url, address(line).removeprefix("file://")), number)
        return listed

    def _pin(self, location: str) -> tuple[str, list[dict[str, Any]]]:
        """Turn a location into a URL. On the Hub, pin it and also return its card's `configs`."""
        if "://" not in location:
            return address(location), []
        if storage.is_local(location):
            return address(unquote(location.removeprefix("file://")).rstrip("/")), []
        if not location.startswith("hf://"):
            return location, []
        at = hub.Address.parse(location)
        with self._lock:
            if (key := (at.repo, at.revision)) not in self._revisions:
                self._revisions[key] = hub.describe(*key)
        info = self._revisions[key]
        configs = (info.get("cardData") or {}).get("configs") or []
        return str(replace(at, revision=info["sha"])), configs


def _walked(source: Source, url: str) -> tuple[Walk, Node]:
    root, pattern = _fixed_part(url)
    walk = Walk(source, Glob(pattern) if pattern else None)
    if root.kind == "folder":
        walk.visit(root)
        if any(file_type(path).format == "parquet" for path in walk.files):
            refuse_table_above(root)
    elif not walk.excludes(root.name):
        walk.files[""] = root
    return walk, root


def _fixed_part(url: str) -> tuple[Node, str]:
    """Split a URL into the longest prefix that exists, and the glob that follows it.

    So `data [v2]` is a plain name if there is such a folder, and a pattern only if there is not.
    """
    if url.lower().startswith("http"):
        return _unconfirmed(url), ""
    parts: list[str] = []
    literal = unquote if storage.is_local(url) else str
    while not (node := storage.of(url).find(url)):
        if not WILDCARD.search(literal(url)) or url.count("/") < 3:
            raise ValueError("there is no such file or folder")
        url, _, part = url.rstrip("/").rpartition("/")
        parts.insert(0, literal(part))
    if parts and node.kind != "folder":
        raise ValueError("there is no such file or folder")
    return node, "/".join(parts)


def _unconfirmed(url: str) -> Node:
    return Node(storage.of(url).name_in(url), url, "unconfirmed")


def confirmed(node: Node, walk: Walk) -> Node:
    """Ask about a remote file. This waits until it is chosen, so no other costs a request."""
    return _file_at(node.url, walk.lines.get(node.url)) if node.kind == "unconfirmed" else node


def _file_at(url: str, line: int | None) -> Node:
    where = f"line {line}, {public_location(url)}: " if line else ""
    try:
        node = storage.of(url).find(url)
    except OSError as error:
        raise OSError(error.errno, f"{where}{error.strerror}") from None
    if not node or node.kind != "file":
        raise ValueError(f"{where}there is no such file")
    return node


def _path_in_storage(url: str) -> str:
    """A URL's path without host, bucket or Hub commit. A local one keeps only its last folder."""
    if storage.is_local(url):
        return unquote("/".join(url.split("/")[-2:]))
    if url.startswith("hf://"):
        return "".join(url.split("/", 5)[5:])
    return unquote(urlsplit(url).path).lstrip("/")


def _is_on_hub(root: Node | None) -> bool:
    return root is not None and root.url.startswith("hf://")


def _labels(walk: Walk, root: Node | None) -> dict[str, str]:
    if _is_on_hub(root):
        return {path: _path_in_storage(node.url) for path, node in walk.files.items()}
    labels = {path: path or node.name for path, node in walk.files.items()}
    if root:
        labels |= {path: f"{root.name}/{path}" for path in walk.recorded if "/" not in path}
    return labels


def _settle_split(walk: Walk, root: Node | None, configs: list[dict[str, Any]]) -> None:
    """Keep the files of the chosen split or, if none need be chosen, refuse a mix of several."""
    labels, wanted = _labels(walk, root), walk.source.split
    by_name = splits_by_name(labels, walk.declared, walk.recorded, wanted)
    needs_split = root and _is_on_hub(root) and root.kind == "folder" and not walk.glob
    if not (walk.files and (wanted or (needs_split and not walk.declared))):
        refuse_mixing(by_name, walk.files, walk.declared)
        return
    paths = {label: path for path, label in labels.items()}
    carded = {} if walk.declared else splits_by_card(configs, paths)
    if not (splits := {name: {paths[label] for label in held} for name, held in carded.items()}):
        splits = by_name
        # If only one split is named, as when one file happens to say "test", all files are train.
        if _is_on_hub(root) and len(splits) <= (0 if wanted else 1):
            splits = {"train": set(walk.files)}
    is_packed = all(file_type(node.name).format == ARCHIVE for node in walk.files.values())
    if is_packed and not splits:  # the split is chosen later, among the archives' members
        return
    for other in walk.files.keys() - splits[choose_split(wanted, splits)]:
        del walk.files[other]
        walk.passed_over.append(other)
