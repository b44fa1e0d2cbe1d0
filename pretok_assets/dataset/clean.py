"""Free what a store no longer needs. Only files with names that pretok gives are touched.

A stage that cannot be planned yet keeps all its files, since any of them may still be needed.
"""

import re
from dataclasses import dataclass
from functools import partial

from pretok_assets.checking.verdicts import plan_checks
from pretok_assets.dataset.versions import older_builds, remove_builds, stored_builds
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Observer, Pool
from pretok_assets.engine.session import open_session
from pretok_assets.engine.state import State
from pretok_assets.engine.stopping import run_guarded
from pretok_assets.errors import RecipeError
from pretok_assets.graph import prepare
from pretok_assets.io.markers import STORE_MARKER
from pretok_assets.recipe import Recipe
from pretok_assets.store import dataset
from pretok_assets.store.manifests import STAGES

_UNIT_FILE = re.compile(
    rf"{STAGES}/(\w+)/([0-9a-f]{{32}}|[0-9a-f]{{64}})"
    r"\.(json|model|run-\d+\.(arrow|index)|\w+-\d+\.parquet)"
)
_RECORD = re.compile(rf"{STAGES}/\w+/(corpus|failure|seal|release)\.json")


@dataclass(frozen=True)
class Freed:
    files: int
    bytes: int
    builds: list[str]
    """The sealed builds that were removed."""


def clean(
    recipe: Recipe,
    options: RunOptions,
    observer: Observer,
    *,
    everything: bool,
    versions: bool = False,
) -> Freed:
    if (store := options.store(recipe)).read_if_present(STORE_MARKER) is None:
        raise RecipeError(f"{store.url} is not a pretok store, so nothing was removed.")
    with open_session(prepare(recipe, options), Pool(None, observer)) as session:
        builds, listing = stored_builds(session.context.folder), store.listing(STAGES)
        listing |= store.listing(dataset.FOLDER)
        unsealed = {f"{dataset.FOLDER}/{f}" for b in builds if not b.is_sealed for f in b.files}
        stale = _stale(session.state, list(listing), unsealed, everything, observer)
        older = older_builds(builds) if versions else []
        remove_builds(session, older)
        session.lock_handle.confirm()
        run_guarded(partial(store.remove, stale), session.lock_handle.require)
    removed = stale + [f"{dataset.FOLDER}/{name}" for build in older for name in build.files]
    size = sum(listing[name]["size"] for name in removed)
    return Freed(len(removed), size, [build.name for build in older])


def _stale(
    state: State, names: list[str], unsealed: set[str], everything: bool, observer: Observer
) -> list[str]:
    context = state.context
    unplanned = [s for s in state.stages if len(state[s].shards) < context.recipe.shards]
    kept = set() if everything else {*unplanned, *["checks"] * bool(state.first_missing())}
    needed = set() if everything else _needed(state)
    if held := [s for s in unplanned if s in kept and any(f"/{s}/" in name for name in names)]:
        observer.note(
            f"Kept every file of {', '.join(held)}: until the stages before are current, the next "
            "build may need any of them. Run `pretok build`, and then clean again."
        )

    def is_stale(name: str) -> bool:
        if found := _UNIT_FILE.fullmatch(name):
            return found[1] not in kept and found[2] not in needed
        if name in unsealed:
            return context.graph.last.name not in kept and name not in needed
        return everything and _RECORD.fullmatch(name) is not None

    return list(filter(is_stale, names))


def _needed(state: State) -> set[str]:
    """The fingerprints that the recipe leads to, finished or not, and their published files."""
    needed = {state.context.vocabulary.sha256}
    for name, stage in state.stages.items():
        needed |= {each for p in stage.units() for each in (p.fingerprint, *p.unit.by_products)}
        if name == state.context.graph.last.name:
            needed |= {file.path for _, manifest in stage.made() for file in manifest.files()}
        needed |= {run.fingerprint for run in plan_checks(state, name)}
    return needed
