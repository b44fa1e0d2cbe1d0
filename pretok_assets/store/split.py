"""One split of a sealed dataset, opened from only the manifest's fields that a reader needs."""

import hashlib
import os
from dataclasses import dataclass
from typing import Any

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.store import dataset, prefixes
from pretok_assets.store.fetching import fetch
from pretok_assets.store.files import Store
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.row_groups import ListedFile

_SPAN_COLUMNS = ("spans.list.element.start", "spans.list.element.length")


@dataclass(frozen=True)
class SealedSplit:
    folder: Store
    build: str
    name: str
    rows: int
    data: RowReader
    row_hashes: RowReader
    spans: RowReader
    prefix_hashes: dict[int, str]
    tokenizer: dict[str, Any]
    """The manifest's record of it."""
    follows: tuple[str, int] | None
    """The build and the number of its rows that this split continues."""

    def read_tokenizer(self) -> bytes:
        path = dataset.tokenizer_path(self.build, self.tokenizer.get("file", "tokenizer.json"))
        definition = fetch(self.folder, path) or b""
        if hashlib.sha256(definition).hexdigest() != self.tokenizer["sha256"]:
            raise PretokError(f"{path} in {self.folder.url} is missing or was changed.")
        return definition

    def prefix_covering(self, rows: int) -> int:
        """The length of the shortest listed prefix that has this many rows, or 0 if there is none.

        Every phase boundary is listed, so the prefix never reaches into a later phase.
        """
        return min((length for length in self.prefix_hashes if length >= rows), default=0)

    def begins_with(self, length: int, expected: str) -> bool:
        if length > self.rows:
            return False
        known = max((rows for rows in self.prefix_hashes if rows <= length), default=0)
        rest, before = self.row_hashes.read(range(known, length)), self.prefix_hashes.get(known)
        return prefixes.hash_prefixes(rest, [length], before or "0")[length] == expected


def open_split(location: str | os.PathLike[str], name: str) -> SealedSplit:
    folder, build = dataset.locate(location)
    manifest = dataset.manifest_json(folder, build)
    try:
        require_split(name, list(manifest["splits"]))
        build, split = manifest["build"], manifest["splits"][name]
        data, provenance = (_listed(split[kind], build) for kind in ("files", "provenance"))
        if split["rows"] != (rows := sum(file.rows for file in data)):
            raise ValueError("a split has more or fewer rows than its files")
        hashes, pin = manifest.get("prefix_hashes", {}).get(name, {}), manifest.get("continue_from")
        return SealedSplit(
            folder=folder,
            build=build,
            name=name,
            rows=rows,
            data=RowReader(folder, data),
            row_hashes=RowReader(folder, provenance, prefixes.COLUMNS),
            spans=RowReader(folder, provenance, _SPAN_COLUMNS),
            prefix_hashes={int(n): hash_ for n, hash_ in hashes.items()},
            tokenizer=manifest["tokenizer"],
            follows=(pin["build"], int(pin["rows"])) if pin and name == "train" else None,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PretokError(f"{dataset.MANIFEST} in {folder.url} is not valid: {error!r}") from None


def count_steps(split: str, rows: int, batch_size: int) -> int:
    """A last, short step is left out of train, and kept in a held-out split."""
    return rows // batch_size if split == "train" else -(-rows // batch_size)


def require_split(name: str, splits: list[str]) -> None:
    if name not in splits:
        raise RecipeError(f"This dataset has no {name} split. It has: {', '.join(splits)}.")


def _listed(entries: list[dict[str, Any]], build: str) -> list[ListedFile]:
    files = [
        ListedFile(e["path"], int(e["size"]), e["sha256"], int(e["rows"]), e.get("row_groups", ""))
        for e in entries
    ]
    for file in files:
        if dataset.build_of(file.path) != build:
            raise ValueError(f"{file.path} is not a file of its build")
    return files
