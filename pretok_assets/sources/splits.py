"""Tell which files belong to which of a dataset's own splits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NoReturn

from fsspec.utils import glob_translate

from pretok_assets.sources.faults import FileFault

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
_NAMED_ONLY = {
    split: re.compile(rf"(?:{words})[-_0-9]*[./]") for split, words in _SPLIT_WORDS.items()
}
_DATA = r"\.(?:jsonl?|ndjson|parquet|pq|arrow|feather|[ct]sv|te?xt|raw|zip|tar|tgz)(?:\.\w+)?"
"""The extensions of data files. A web page or a script never counts as a split's file."""
_FILE_OF = {
    split: re.compile(
        rf"(?:^|/)(?:{words})(?:of|part|shard|data|[-_./0-9])*(?:{_DATA}|\.gz|\.zst)?$",
        re.IGNORECASE,
    )
    for split, words in _SPLIT_WORDS.items()
}
"""A data file that is named only for its split: `val.jsonl.zst`, `Test.csv`, `dev/00.parquet`."""
_IN_FOLDER = re.compile(rf"(?:^|/)(?:{'|'.join(_SPLIT_WORDS.values())})/.*{_DATA}$")
_DOTTED = re.compile(rf"[-._](?:{'|'.join(_SPLIT_WORDS.values())})\.\w+$")
_PROJECT_FOLDER = re.compile(r"^(?:[^/]+-(?:dev|eval|testing)|dev\.)[^/]*/")
"""The top folder of an archive such as `myproject-dev`, whose name has one of the vaguer words."""
_SHARDED = re.compile(r"(?:^|/)data/(\w+)-\d{5}-of-\d{5}[^/]*$")
_NUMBERED = re.compile(r"\d{5}-of-\d{5}[^/]*$")


class SplitError(ValueError):
    """The source's `split` names no split that exists, or is unset though it is needed."""


def choose_split(wanted: str | None, splits: Collection[str]) -> str:
    if wanted in splits or (wanted is None and len(splits) == 1):
        return wanted or next(iter(splits))
    names = ", ".join(sorted(splits))
    if wanted is None:
        raise SplitError(
            f"has several splits ({names}). Set `split` to one of them, "
            "or give each that is wanted its own entry in `path`"
        )
    raise SplitError(f'has no split "{wanted}" (it has: {names or "none"})')


def splits_by_name(
    labels: Mapping[str, str],
    declared: Mapping[str, str],
    recorded: Mapping[str, str | None],
    wanted: str | None,
) -> dict[str, set[str]]:
    """Return the paths in each split. A path's label is the part of it that may name a split.

    `recorded` has the split that each saved `Dataset` was loaded as. Both halves of a
    `train_test_split` record `train`, so that counts only if the path names no split.
    """
    splits = defaultdict(set)
    unnamed = {}
    for path, label in labels.items():
        above = label.rpartition("/")[0]
        folder = above.rpartition("/")[2]
        if path in declared:
            names = [declared[path]]
        elif path in recorded:
            names = [folder] if folder == wanted else _named(f"{above}/")
        else:
            names = _named(label)
        for name in names:
            splits[name].add(path)
        if not names and (name_recorded := recorded.get(path)):
            unnamed[path] = (name_recorded, folder)
    taken = set(splits)
    for path, (name, folder) in unnamed.items():
        splits[folder if name in taken else name].add(path)
    rest = labels.keys() - set().union(*splits.values())
    if rest and "train" not in splits and _has_held_out_file(labels.values()):
        splits["train"] = rest
    return splits


def refuse_mixing(
    splits: Mapping[str, set[str]], paths: Collection[str], declared: Mapping[str, str]
) -> None:
    """Raise if these files are plainly several splits of a dataset."""
    if splits and _has_held_out_file(paths):
        choose_split(None, splits)
    if declared:
        choose_split(None, set(declared.values()))
    is_all_named = len(set().union(*splits.values())) == len(paths)
    plain = [
        name
        for name, held in splits.items()
        if len(held) < len(paths)
        and (is_all_named or any(_NUMBERED.search(p) or _IN_FOLDER.search(p) for p in held))
    ]
    if any(map(_is_train, plain)):
        choose_split(None, plain)


class MemberSplits:
    """Chooses an archive's members by split as they stream past. Unlabelled ones are `train`."""

    def __init__(self, wanted: str | None, archive: str) -> None:
        self._wanted, self._own = wanted, _named(archive)
        self._seen: dict[str, str] = {}
        self._mentioned: dict[str, str] = {}
        """One member for each split that a path mentions, and under "" one that mentions none."""

    def takes(self, path: str) -> bool:
        for split in _named(_PROJECT_FOLDER.sub("", path)) or [""]:
            self._mentioned.setdefault(split, path)
        if self._wanted:
            return self._wanted in (_named(path) or self._own or ["train"])
        is_plain = _IN_FOLDER.search(path) or _DOTTED.search(path) or _NUMBERED.search(path)
        for split in _named(path) if is_plain or _has_held_out_file([path]) else ():
            self._seen.setdefault(split, path)
            is_stray = split not in self._own and _has_held_out_file([path])
            if is_stray or _mixes_train(self._seen):
                _refuse_member(self._seen)
        return True

    def finish(self) -> None:
        """Raise if every member names a split, and one is held out unlike the archive itself.

        The train split may be in another archive, so it does not matter whether this one has it.
        """
        stray = {
            s: path for s, path in self._mentioned.items() if not (_is_train(s) or s in self._own)
        }
        if (
            not self._wanted
            and "" not in self._mentioned
            and (stray or _mixes_train(self._mentioned))
        ):
            _refuse_member(stray or self._mentioned)


def _is_train(split: str) -> bool:
    return bool(_NAMED["train"].search(f"{split}/"))


def _mixes_train(splits: Iterable[str]) -> bool:
    return len(set(map(_is_train, splits))) > 1


def _refuse_member(by_split: dict[str, str]) -> NoReturn:
    held_out = next(path for name, path in by_split.items() if not _is_train(name))
    raise FileFault(
        f"holds {held_out}, which is named for a held-out split.\n"
        "Set `split` to the one to read, or name the others in `exclude`."
    )


def _has_held_out_file(paths: Iterable[str]) -> bool:
    return any(_FILE_OF[split].search(path) for path in paths for split in ("validation", "test"))


def _named(path: str) -> list[str]:
    """The splits that a path names. Exact names beat mentions, and inner names outer ones."""
    if sharded := _SHARDED.search(path):
        return [sharded[1]]
    if own := [split for split, name in _FILE_OF.items() if name.search(path)]:
        return own
    if not (mentioned := [split for split, words in _NAMED.items() if words.search(path)])[1:]:
        return mentioned
    parts = re.findall(r"[^/]+/?", path)[::-1]
    only = ([split for split in mentioned if _NAMED_ONLY[split].match(part)] for part in parts)
    among = ([split for split in mentioned if _NAMED[split].search(part)] for part in parts)
    return next(filter(None, [*only, *among]))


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
