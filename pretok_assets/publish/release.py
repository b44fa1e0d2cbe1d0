"""Take the sealed dataset through the gate to the Hub, and remember that it got there."""

from dataclasses import dataclass

from pretok_assets.dataset.seal import Seal
from pretok_assets.engine.context import Context, RunOptions
from pretok_assets.engine.session import Session
from pretok_assets.errors import RecipeError
from pretok_assets.publish.gate import require_releasable
from pretok_assets.publish.publication import Publication
from pretok_assets.recipe import Recipe, Release
from pretok_assets.recipe.model import bases_of
from pretok_assets.store.files import DamagedFileError, Store
from pretok_assets.store.records import fingerprint, load_record, save_record

RECORD = ".pretok-release.json"


@dataclass(frozen=True)
class _Released:
    fingerprint: str
    """Of the seal and the release's settings."""
    publication: Publication


def release_settings(recipe: Recipe) -> Release:
    if recipe.release is None:
        raise RecipeError("release: is required to publish. Add `release: {repo: owner/name}`.")
    for base in bases_of(recipe):
        if base.repo == recipe.release.repo and base.name is not None:
            raise RecipeError(
                f"release.repo: {base.repo} is that of {base.path}, which this recipe extends, so "
                "a release would replace that dataset.\nGive this recipe a repo of its own."
            )
    return recipe.release


def release_dataset(session: Session, options: RunOptions, *, dry_run: bool = False) -> Publication:
    from pretok_assets.publish.hub import publish  # a build has no need of the Hub's client

    release, observer = release_settings(session.context.recipe), session.pool.observer
    seal = require_releasable(session, "hub_release")
    publication = publish(
        session.context.folder,
        release,
        dry_run=dry_run,
        overwrite_card=options.overwrite_card,
        verified={file.checksum for file in seal.files},
        progress=observer.progress,
        note=observer.note,
    )
    if not dry_run:
        released = _Released(fingerprint(seal.fingerprint, release), publication)
        save_record(session.context.store, RECORD, released)
    return publication


def last_publication(store: Store) -> Publication:
    if released := load_record(store, RECORD, _Released):
        return released.publication
    raise DamagedFileError(RECORD)


def publication_of(context: Context, seal: Seal) -> Publication | None:
    """The last release, if it was of this seal and with the recipe's present `release`."""
    released = load_record(context.store, RECORD, _Released)
    wanted = fingerprint(seal.fingerprint, context.recipe.release)
    return released.publication if released and released.fingerprint == wanted else None
