"""`pretok build` and `pretok verify`, as functions."""

import logging
import os

from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent
from pretok_assets.errors import explaining_os_errors
from pretok_assets.orchestration import building
from pretok_assets.quality import verify as verifying
from pretok_assets.recipe import Recipe
from pretok_assets.store.dataset import read_manifest
from pretok_assets.store.files import Store


class _Logged(Silent):
    def note(self, message: str) -> None:
        logging.getLogger("pretok").warning(message)


def build(
    recipe: Recipe | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> str:
    """Build whatever is missing or stale, and return the dataset folder for `load_dataset`.

    Raises `PretokError` for a wrong recipe, bad input or a failed blocking check.
    """
    loaded = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
    folder = building.build(loaded, RunOptions(out, workers, cluster), _Logged()).folder
    for warning in read_manifest(Store(folder)).warnings():
        _Logged().note(warning)
    return folder


def verify(dataset: str | os.PathLike[str], *, workers: int | None = None) -> None:
    """Recompute the checks of a dataset folder or URL. Raises `PretokError` at a fault."""
    with explaining_os_errors():
        verifying.verify(dataset, workers, _Logged())
