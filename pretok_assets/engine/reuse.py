"""Take finished units from other stores, without changing those stores.

A unit's name is its fingerprint, so it means the same in any store. Each file is hashed as it is
taken, and the manifest is written last, so a damaged or partly deleted unit is simply made again.
"""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from pretok_assets.engine.context import Context
from pretok_assets.engine.stage import Stage
from pretok_assets.engine.state import Planned
from pretok_assets.store import dataset
from pretok_assets.store.durable import DurableStore
from pretok_assets.store.files import PARTIAL, DamagedFileError, Store, StoredFile
from pretok_assets.store.manifests import STAGES, Manifest, manifest_name
from pretok_assets.store.records import load_record, save_record
from pretok_assets.store.stamps import Stamps

Offer = tuple[str, list[Store]]
"""A unit's fingerprint, and the stores that have it."""


def find_offers(context: Context, stage: Stage, units: Iterable[Planned]) -> Iterator[Offer]:
    listed = {other: Stamps(other, f"{STAGES}/{stage.name}") for other in context.reuse}
    own = cache(partial(Stamps, context.store, f"{STAGES}/{stage.name}"))
    for planned in units if any(listed.values()) else ():
        # A by-product can grow, so this store's own may be the fuller one.
        lacking = (f for f in planned.unit.by_products if manifest_name(stage.name, f) not in own())
        for fingerprint in (*lacking, planned.fingerprint):
            name = manifest_name(stage.name, fingerprint)
            if others := [other for other, stamps in listed.items() if name in stamps]:
                yield fingerprint, others


def take_unit(store: Store, stage: str, offer: Offer) -> None:
    fingerprint, others = offer
    name = manifest_name(stage, fingerprint)
    for other in others:
        with suppress(FileNotFoundError, PermissionError, DamagedFileError):
            manifest = load_record(other, name, Manifest)
            files = manifest.files() if manifest and manifest.finished else None
            if manifest and files is not None and all(_take(store, other, name, f) for f in files):
                stamps = {file.path: store.stamp(file.path) for file in files}
                save_record(store, name, manifest.restamped(stamps))
                return


def _take(store: Store, other: Store, manifest: str, file: StoredFile) -> bool:
    """Link or copy a file, and return whether it is intact.

    A published file is always copied, because the user may change it.
    """
    if file.path.startswith(manifest.removesuffix("json")) and ".." not in file.path:
        if store.is_local and other.is_local and _link(store, other, file.path):
            if not (is_intact := store.is_intact(file)):
                store.remove([file.path])  # or an older manifest here might pass it as intact
            return is_intact
    elif dataset.build_of(file.path.removeprefix(f"{dataset.FOLDER}/")):
        store = DurableStore(store.url)
    else:
        return False
    with other.open(file.path) as original, store.create(file.path, file.algorithm) as copy:
        shutil.copyfileobj(original, copy, 1 << 22)
        if copy.digest.hexdigest() != file.checksum:
            raise DamagedFileError(file.path)  # before it can replace a file of a sealed build
    return True


def _link(store: Store, other: Store, name: str) -> bool:
    """Hard-link a file. Return False across file systems, or on one that has no hard links."""
    target = Path(store.path(name))
    target.parent.mkdir(parents=True, exist_ok=True)
    unnamed = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        os.link(other.path(name), unnamed)
        unnamed.replace(target)
    except OSError:
        return False
    finally:
        unnamed.unlink(missing_ok=True)
    return True
