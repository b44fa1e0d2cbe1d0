"""Take the sealed dataset through the gate to the Hub, and remember that it got there."""

from typing import TYPE_CHECKING

from pretok_assets.errors import RecipeError
from pretok_assets.publish.gate import require_releasable
from pretok_assets.publish.seal import Seal
from pretok_assets.recipe import Recipe, Release
from pretok_assets.stages.session import Session
from pretok_assets.store.manifests import STAGES
from pretok_assets.store.records import fingerprint, load_record, save_record

if TYPE_CHECKING:
    from pretok_assets.publish.hub import Publication

RECORD = f"{STAGES}/hub_release/release.json"


def release_settings(recipe: Recipe) -> Release:
    if recipe.release is None:
        raise RecipeError("release: is required to publish. Add `release: {repo: owner/name}`.")
    return recipe.release


def release_dataset(session: Session, *, dry_run: bool = False) -> "Publication":
    from pretok_assets.publish.hub import publish  # a build has no need of the Hub's client

    release, observer = release_settings(session.context.recipe), session.pool.observer
    seal = require_releasable(session, "hub_release")
    publication = publish(
        session.folder,
        release,
        dry_run=dry_run,
        vouched_for={file.checksum for file in seal.files},
        progress=observer.progress,
        note=observer.note,
    )
    if not dry_run:
        save_record(session.context.store, RECORD, fingerprint(seal.fingerprint, release.repo))
    return publication


def is_released(session: Session, seal: Seal) -> bool:
    release = session.context.recipe.release
    recorded = load_record(session.context.store, RECORD, str)
    return release is not None and recorded == fingerprint(seal.fingerprint, release.repo)
