"""`pretok build` and `pretok verify`, as functions."""

import logging
import os
from collections.abc import Iterable

from pretok_assets.dataset import verify as verifying
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent
from pretok_assets.errors import explaining_os_errors
from pretok_assets.orchestration import building
from pretok_assets.recipe import Recipe
from pretok_assets.store.files import Store
from pretok_assets.store.sealed import read_manifest

_Location = str | os.PathLike[str]


class _Logged(Silent):
    def note(self, message: str) -> None:
        logging.getLogger("pretok").warning(message)


def build(
    recipe: Recipe | _Location,
    out: _Location | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    reuse: _Location | Iterable[_Location] = (),
) -> str:
    """Build whatever is missing or stale, and return the dataset folder for `load_dataset`.

    Raises `PretokError` for a wrong recipe, bad input or a failed blocking check.
    """
    loaded = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
    others = (reuse,) if isinstance(reuse, str | os.PathLike) else tuple(reuse)
    folder = building.build(
        loaded, RunOptions(out, workers, cluster, reuse=others), _Logged()
    ).folder
    for warning in read_manifest(Store(folder)).warnings():
        _Logged().note(warning)
    return folder


def verify(dataset: _Location, *, workers: int | None = None) -> None:
    """Recompute the checks of a dataset folder or URL. Raises `PretokError` at a fault."""
    with explaining_os_errors():
        verifying.verify(dataset, workers, _Logged())
