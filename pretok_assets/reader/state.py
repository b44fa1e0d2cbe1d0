"""A loader's saved state, and the choice of the build with which it resumes."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from pretok_assets.errors import PretokError
from pretok_assets.store.dataset import NoSuchBuildError, parse_location
from pretok_assets.store.split import SealedSplit, open_split

_VERSION = 1
_log = logging.getLogger("pretok")


def state_at(step: int, split: SealedSplit, batch_size: int) -> dict[str, Any]:
    prefix_rows = split.prefix_covering(step * batch_size)
    return {
        "format_version": _VERSION,
        "build": split.build,
        "split": split.name,
        "batch_size": batch_size,
        "step": step,
        "prefix_rows": prefix_rows,
        "prefix_hash": split.prefix_hashes.get(prefix_rows, ""),
    }


def place_to_resume(
    state: Mapping[str, Any], dataset: str | os.PathLike[str], opened: SealedSplit, batch_size: int
) -> tuple[SealedSplit, int]:
    """The split to read, and the step at which to begin."""
    _require_state(state)
    saved = state["build"], state["step"] * state["batch_size"]
    if (
        state["split"] == opened.name
        and opened.follows
        and opened.build != saved[0] == opened.follows[0]
    ):
        if saved != opened.follows:
            raise PretokError(
                f"This state was saved after {saved[1]:,} rows of the build {saved[0]}, and this "
                f"dataset continues from {opened.follows[1]:,}.\nBuild it with `rows: {saved[1]}` "
                f"in `continue_from`, or go on with the earlier dataset as `DATASET@{saved[0]}`."
            )
        return opened, 0
    return _split_to_resume(state, dataset, opened, batch_size), state["step"]


def _split_to_resume(
    state: Mapping[str, Any], dataset: str | os.PathLike[str], opened: SealedSplit, batch_size: int
) -> SealedSplit:
    """The opened split if it begins with the rows that were trained on, or else the state's own."""
    trained = state["step"] * state["batch_size"]
    for key, own in (("split", opened.name), ("batch_size", batch_size)):
        if state[key] != own:
            raise PretokError(
                f"This state was saved with {key}={state[key]!r}, after {trained:,} rows, and "
                f"this loader has {key}={own!r}. To change that on purpose, give `start_step` "
                "instead of a state."
            )
    build, prefix = state["build"], state["prefix_rows"]
    if not trained or build == opened.build:
        return opened
    saved = f"This state was saved after {trained:,} rows of the build {build}"
    if prefix and opened.begins_with(prefix, state["prefix_hash"]):
        _log.warning("%s. Reading %s, which begins with the same rows.", saved, opened.build)
        return opened

    fault = "does not begin with the same rows" if prefix else "cannot be compared with it"
    conflict = f"{saved}, and the build {opened.build} {fault}"
    advice = (
        f"or build this one with `continue_from: {{dataset: DATASET@{build}, rows: {trained}}}`, "
        "or give `start_step` instead of a state to go on regardless"
    )
    _, named_build = parse_location(dataset)
    if named_build:
        raise PretokError(f"{conflict}.\nOpen the dataset without naming a build, {advice}.")
    try:
        earlier = open_split(f"{opened.folder.url}@{build}", opened.name)
    except NoSuchBuildError:
        raise PretokError(
            f"{conflict}. {opened.folder.url} does not hold the state's build.\n"
            f"Open a dataset that does, {advice}."
        ) from None
    _log.warning("%s. Reading %s.", conflict, build)
    return earlier


def _require_state(state: object) -> None:
    match state:
        case {"format_version": int(version)} if version > _VERSION:
            raise PretokError("This state is of a later version of pretok. Upgrade pretok.")
        case {
            "build": str(),
            "split": str(),
            "batch_size": int(),
            "step": int(),
            "prefix_rows": int(),
            "prefix_hash": str(),
        }:
            return
    raise PretokError("This is not what `Loader.state_dict()` returns.")
