"""Free what a store no longer needs. Only files with names that pretok gives are touched."""

import re
from dataclasses import dataclass

from pretok_assets.errors import RecipeError
from pretok_assets.markers import STORE_MARKER
from pretok_assets.publish.seal import other_builds
from pretok_assets.quality.verdicts import plan_hearings
from pretok_assets.recipe import Recipe
from pretok_assets.stages.pool import Observer
from pretok_assets.stages.session import Placement, Session, open_session
from pretok_assets.stages.survey import SHARDED
from pretok_assets.store import dataset
from pretok_assets.store.manifests import STAGES

_UNIT_FILE = re.compile(
    rf"{STAGES}/({'|'.join(SHARDED)}|checks|tokenizer)/([0-9a-f]{{32}}|[0-9a-f]{{64}})"
    r"\.(json|model|run-\d+\.(arrow|index)|\w+-\d+\.parquet)"
)
_RECORD = re.compile(rf"{STAGES}/(raw_corpus/corpus|dataset/seal|hub_release/release)\.json")


@dataclass(frozen=True)
class Freed:
    files: int
    bytes: int


def clean(recipe: Recipe, placement: Placement, observer: Observer, *, everything: bool) -> Freed:
    if (store := placement.store(recipe)).read_if_present(STORE_MARKER) is None:
        raise RecipeError(f"{store.url} is not a pretok store, so nothing was removed.")
    with open_session(recipe, placement, observer) as session:
        return _clean(session, everything)


def _clean(session: Session, everything: bool) -> Freed:
    store = session.context.store
    listing = store.listing(STAGES) | store.listing(dataset.FOLDER)
    needed = set() if everything else _needed(session)
    unsealed = {f"{dataset.FOLDER}/{name}" for name in other_builds(session.folder)}

    def is_stale(name: str) -> bool:
        if found := _UNIT_FILE.fullmatch(name):
            return found[2] not in needed
        if name in unsealed:
            return name not in needed
        return everything and _RECORD.fullmatch(name) is not None

    stale = [name for name in listing if is_stale(name)]
    store.remove(stale)
    return Freed(len(stale), sum(listing[name]["size"] for name in stale))


def _needed(session: Session) -> set[str]:
    """The fingerprints that the recipe leads to, finished or not, and their published files."""
    needed = {session.context.vocabulary.sha256}
    for stage in SHARDED:
        state = session.survey[stage]
        needed |= {unit.fingerprint for units in state.units.values() for unit in units}
        needed |= {file.path for manifest in state.done.values() for file in manifest.files()}
        needed |= {hearing.fingerprint for hearing in plan_hearings(session, stage)}
    return needed
