"""Decide whether a sealed dataset may leave the store. Nothing turns this off."""

from functools import partial

from pretok_assets.checking.verdicts import RUN_FIRST, require_upstream_checks
from pretok_assets.dataset.seal import Seal, current_seal, holds_current_data, last_seal
from pretok_assets.engine.session import Session
from pretok_assets.errors import PretokError
from pretok_assets.store import dataset
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.stamps import Stamps


def require_releasable(session: Session, asset: str, *, with_card: bool = True) -> Seal:
    """Return the seal, if the dataset is current, passes its checks now, and is unaltered.

    With `with_card`, the card must also describe the checks as they are now.
    """
    store = session.context.store
    if seal := last_seal(store):
        verdicts = session.run("checksums", [partial(store.is_intact, f) for f in seal.files])
        _refuse(seal, [f for f, whole in zip(seal.files, verdicts, strict=True) if not whole])
    session.list_sources_again(may_grow=False)
    results, state = require_upstream_checks(session, asset), session.state
    if seal and (current_seal(state, results) if with_card else holds_current_data(state)):
        return seal
    raise PretokError(f"{asset} cannot run: dataset is missing or stale. {RUN_FIRST}")


def require_untouched(store: Store) -> None:
    """Raise if the sealed dataset was altered, which a release's build would silently repair."""
    if seal := last_seal(store):
        stamps = Stamps(store, dataset.FOLDER)
        _refuse(seal, [file for file in seal.files if not stamps.are_intact([file])])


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
