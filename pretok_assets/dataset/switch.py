"""Make a build the newest, so that no kill or power cut shows a reader a mixture.

The card is the switch. `load_dataset` follows it, and so does `dataset.manifest_json`. Each file is
on the disk before another names it, and none gets other bytes while a manifest lists it.
"""

import hashlib
from typing import Any

from pretok_assets.dataset.card import render_card
from pretok_assets.engine.session import Session
from pretok_assets.store import dataset
from pretok_assets.store.durable import DurableStore
from pretok_assets.store.files import StoredFile
from pretok_assets.store.sealed import DatasetFile, DatasetManifest
from pretok_assets.tokenizer.shipping import shipped_files


def switch_to(session: Session, manifest: DatasetManifest, report: bytes) -> list[StoredFile]:
    """Write the build's tokenizer, report and manifest and the card, and return those files."""
    context, build = session.context, manifest.build
    store = DurableStore(context.store.url)

    def write(path: str, content: bytes) -> StoredFile:
        return store.write(f"{dataset.FOLDER}/{path}", content, "sha256")

    def switch(report_path: str) -> list[StoredFile]:
        others = [*tokenizer, write(report_path, report)]
        listed = [DatasetFile(**as_listed(file)) for file in others]
        whole = manifest.model_copy(update={"other_files": listed})
        listing = whole.model_dump_json(indent=1).encode()
        session.lock_handle.confirm()
        return [
            *others,
            write(dataset.manifest_path(build), listing),
            write(dataset.CARD, render_card(context.recipe, whole).encode()),
            write(dataset.MANIFEST, listing),
        ]

    _keep_manifest(DurableStore(context.folder.url))
    shipped = shipped_files(context.vocabulary, context.reference())
    tokenizer = [write(dataset.tokenizer_path(build, n), content) for n, content in shipped.items()]
    usual = dataset.report_path(build)
    if context.folder.read_if_present(usual) not in (None, report):
        # The same rows were sealed before, with a manifest that lists the report that is there.
        switch(dataset.report_path(build, f"-{hashlib.sha256(report).hexdigest()[:16]}"))
    return switch(usual)


def as_listed(file: StoredFile) -> dict[str, Any]:
    """A file of the store as a manifest lists it."""
    path = file.path.removeprefix(f"{dataset.FOLDER}/")
    return {"path": path, "size": file.size, "sha256": file.checksum}


def _keep_manifest(folder: DurableStore) -> None:
    """Before version 0.3.0, a build's only manifest was the one that is about to be replaced."""
    build = dataset.build_in_manifest(folder)
    if build and folder.read_if_present(own := dataset.manifest_path(build)) is None:
        folder.write(own, folder.read(dataset.MANIFEST))
