"""The recipe as it is published, without local absolute paths or credentials in URLs."""

import re
from hashlib import sha256
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from pretok_assets.recipe.model import Recipe, codes_of
from pretok_assets.recipe.source import Source

HIDDEN = "(hidden)"
_SQL_LOCATION = re.compile(r"(?<=')(?:[/~]|\w+://)[^']+(?=')")


def public_location(location: str) -> str:
    if "://" not in location:
        path = PurePath(location)
        return f".../{path.name}" if path.is_absolute() or location[:1] == "~" else location
    url = urlsplit(location)
    if url.scheme == "file":
        return public_location(url.path)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def public_recipe(recipe: Recipe) -> dict[str, Any]:
    """The settings that made the data, and not those that say when and where it goes."""
    aside = {"keep_versions", "schedule", "release"}
    shown = recipe.model_dump(mode="json", exclude_none=True, exclude=aside)
    show = public_location if recipe.output.source_names else lambda _: HIDDEN
    for source in (*shown["sources"], *shown.get("decontaminate", ())):
        source["exclude"] = list(map(show, source["exclude"]))
        if paths := source.pop("path"):
            source["path"] = [show(path) for path in paths]
        else:
            source["urls"] = show(source["urls"])
    for source, own in zip(shown["sources"], recipe.sources, strict=True):
        del source["attributes"], source["steps"]
        if own.loss == "all":
            del source["loss"]
        lists = {"attributes": list(map(show, own.attributes)), "steps": _steps(recipe, own)}
        source |= {key: values for key, values in lists.items() if values}
    for removal in shown["remove"] or shown.pop("remove"):
        removal["path"] = list(map(show, removal["path"]))
    if earlier := shown.get("continue_from"):
        earlier["dataset"] = show(earlier["dataset"])
    for key in shown["tokenize"].keys() & {"tokenizer", "chat_template"}:
        shown["tokenize"][key] = public_location(shown["tokenize"][key])
    if not recipe.tokenize.add_tokens:
        del shown["tokenize"]["add_tokens"]
    if recipe.output.files:
        del shown["output"]["rows_per_file"]
    for check in shown["checks"]["sql"]:
        check["query"] = _SQL_LOCATION.sub(lambda found: show(found[0]), check["query"])
    return shown


def _steps(recipe: Recipe, source: Source) -> list[dict[str, str]]:
    """Each step's name and hash. Its code and its arguments are the user's own."""
    codes = codes_of(recipe, source)
    return [
        {"name": step.name, "where": step.where, "hash": sha256(step.where.encode()).hexdigest()}
        if step.where
        else {"name": step.name, "hash": codes[step.name].identity}
        for step in source.steps
    ]
