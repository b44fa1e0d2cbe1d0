"""Decide whether a sealed dataset may leave the store. Nothing turns this off."""

from functools import partial

from pretok_assets.errors import PretokError
from pretok_assets.publish.seal import Seal, current_seal, last_seal, require_still_sound
from pretok_assets.quality.verdicts import RUN_FIRST
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import intact
from pretok_assets.store import dataset
from pretok_assets.store.files import StoredFile


def require_releasable(session: Session, asset: str) -> Seal:
    """The dataset is of the current recipe and sources, passed its checks, and is unaltered."""
    store = session.context.store
    if seal := last_seal(store):
        verdicts = session.run("checksums", [partial(store.is_intact, f) for f in seal.files])
        _refuse(seal, [f for f, whole in zip(seal.files, verdicts, strict=True) if not whole])
    if seal := current_seal(session, require_still_sound(session, asset, may_grow=False)):
        return seal
    raise PretokError(f"{asset} cannot run: dataset is missing or stale. {RUN_FIRST}")


def require_untouched(session: Session) -> None:
    """Before building for a release: an altered dataset is reported, not quietly mended."""
    store = session.context.store
    if seal := last_seal(store):
        listing = store.listing(dataset.FOLDER)
        _refuse(seal, [file for file in seal.files if not intact(store, [file], listing)])


def _refuse(seal: Seal, altered: list[StoredFile]) -> None:
    if not altered:
        return
    path = altered[0].path
    shard = f" (shard {seal.shards[path]})" if path in seal.shards else ""
    more = f", and so were {len(altered) - 1:,} more files" if altered[1:] else ""
    raise PretokError(
        f"{path}{shard} was altered or removed after the dataset was sealed{more}.\n"
        "`pretok build` makes it afresh."
    )
