"""Tell which files belong to which of a dataset's own splits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from fsspec.utils import glob_translate

# The words that `datasets` looks for in a path, when a card does not list the splits.
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_NAMED = {
    split: re.compile(rf"(?:^|[-._ /0-9])(?:{words})[-._ /0-9]")
    for split, words in _SPLIT_WORDS.items()
}
_SHARDED = re.compile(r"(?:^|/)data/(\w+)-\d{5}-of-\d{5}[^/]*$")


class SplitError(ValueError):
    """The source's `split` is unknown, or is needed."""


def choose_split(wanted: str | None, splits: Collection[str]) -> str:
    if wanted in splits or (wanted is None and len(splits) == 1):
        return wanted or next(iter(splits))
    names = ", ".join(sorted(splits))
    if wanted is None:
        raise SplitError(f"has several splits ({names}). Set `split` to one of them")
    raise SplitError(f'has no split "{wanted}" (it has: {names or "none"})')


def splits_by_name(paths: Iterable[str]) -> dict[str, set[str]]:
    splits = defaultdict(set)
    for path in paths:
        sharded = _SHARDED.search(path)
        named = (split for split, words in _NAMED.items() if words.search(path))
        for split in [sharded[1]] if sharded else named:
            splits[split].add(path)
    return splits


def splits_by_card(configs: list[dict[str, Any]], paths: Collection[str]) -> dict[str, set[str]]:
    """The splits of the configuration that `paths` belong to, or of the default among several."""
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for config in configs:
        name = "default" if config.get("default") else config.get("config_name", "default")
        for split, pattern in _patterns(config):
            for path in filter(re.compile(glob_translate(pattern)).match, paths):
                found[name][split].add(path)
    # A card may list the same files under several names, such as `all` and one per language.
    whole = [splits for splits in found.values() if set().union(*splits.values()) >= set(paths)]
    if "default" in found or whole or len(found) < 2:
        return found.get("default") or next(iter(whole or found.values()), {})
    raise ValueError(
        f"it has several configurations ({', '.join(list(found)[:20])}). "
        "Add the folder or a glob of the one to read"
    )


def _patterns(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for item in _listed(config.get("data_files", [])):
        split, paths = (item["split"], item["path"]) if isinstance(item, dict) else ("train", item)
        for path in _listed(paths):
            yield split, "/".join(filter(None, (config.get("data_dir"), path.removeprefix("./"))))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
