"""Lay a recipe's keys over those of the file it `extends`. Mappings merge; other values replace."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from pretok_assets.errors import RecipeError
from pretok_assets.recipe.loading import EXTENDS, read_settings
from pretok_assets.recipe.section import without_empty_headings


class Base(NamedTuple):
    """A file that a recipe extends. It need not be a whole recipe."""

    path: Path
    name: object
    repo: object


def read_extended(
    model: type[BaseModel], path: Path, extenders: tuple[Path, ...] = ()
) -> tuple[dict[str, Any], tuple[Base, ...]]:
    """The merged settings, and the files that were extended, nearest first."""
    own = read_settings(path)
    if (named := own.pop(EXTENDS, None)) is None:
        return own, ()
    wrong = f"{path} is not a valid recipe:\n  {EXTENDS}:"
    if not isinstance(named, str) or "://" in named or "\0" in named:
        raise RecipeError(f"{wrong} should be the path of one recipe file.")
    folder, chain = path.absolute().parent, (*extenders, path.resolve())
    base = Path(os.path.normpath(folder / os.path.expanduser(named)))
    if not os.path.isfile(base):
        raise RecipeError(f"{wrong} there is no file {base}.")
    if base.resolve() in chain:
        raise RecipeError(f"{wrong} {named} leads back to this recipe.")
    settings, further = read_extended(model, base, chain)
    release = settings.get("release")
    repo = release.get("repo") if isinstance(release, dict) else None
    if isinstance(earlier := own.get("continue_from"), dict) and "dataset" in earlier:
        settings.pop("continue_from", None)  # its `rows` are those of another dataset
    merged = _merged(_moved(settings, base.parent, folder), without_empty_headings(model, own))
    return merged, (Base(base, settings.get("name"), repo), *further)


def _merged(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merged(base.get(key), value) for key, value in own.items()}
    return own


def _moved(settings: dict[str, Any], old: Path, new: Path) -> dict[str, Any]:
    """Rewrite relative paths that start at `old`, so that they reach the same files from `new`."""

    def move(location: Any) -> Any:
        if isinstance(location, list):
            return list(map(move, location))
        if not (isinstance(location, str) and location) or "://" in location or location[0] in "/~":
            return location
        return os.path.relpath(old / location, new)

    def within(section: Any, *keys: str) -> Any:
        if not isinstance(section, dict):
            return section
        return section | {key: move(section[key]) for key in keys if key in section}

    def with_steps(entry: Any) -> Any:
        if not isinstance(entry, dict) or not isinstance(steps := entry.get("steps"), list):
            return entry
        steps = [{"folder": "."} | step if isinstance(step, dict) else step for step in steps]
        return entry | {"steps": [within(step, "folder") for step in steps]}

    if old == new:
        return settings
    moved, tokenize = dict(settings), settings.get("tokenize")
    for key in ("sources", "decontaminate", "remove"):
        if isinstance(entries := settings.get(key), list):
            moved[key] = [
                with_steps(within(entry, "path", "urls", "attributes")) for entry in entries
            ]
    moved |= {key: within(settings[key], "dataset") for key in {"continue_from"} & settings.keys()}
    if isinstance(tokenize, dict):
        # A tokenizer that is not a file or folder is a name on the Hub, and must stay as it is.
        is_local = os.path.exists(old / str(tokenize.get("tokenizer")))
        moved["tokenize"] = within(tokenize, "chat_template", *["tokenizer"] * is_local)
    return moved
