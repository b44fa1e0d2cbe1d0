"""The builds that a dataset folder holds, and the only code that deletes one.

A build is sealed if a manifest lies among its files. It dates from the last time that its report
was written, so the folder holds no date, and has the same bytes whenever it was built.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pretok_assets.engine.session import Session
from pretok_assets.engine.stopping import run_guarded
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.io.hub import Address
from pretok_assets.store import dataset
from pretok_assets.store.fetching import pinned, released_builds
from pretok_assets.store.files import Store
from pretok_assets.store.sealed import DatasetManifest, read_manifest


@dataclass(frozen=True)
class StoredBuild:
    name: str
    files: list[str]
    bytes: int
    time: float
    is_newest: bool
    """Whether the card or the folder's manifest names it. After a kill they can name two builds."""

    @property
    def is_sealed(self) -> bool:
        return self.is_newest or {dataset.manifest_path(self.name)} < set(self.files)


@dataclass(frozen=True)
class Version:
    """What `pretok versions` shows of a sealed build."""

    build: str
    time: str
    bytes: int
    train_rows: int
    load: str
    """The call that opens it with `datasets`."""


def stored_builds(folder: Store) -> list[StoredBuild]:
    """Every build that has files in the folder, newest first."""
    newest = dataset.build_in_card(dataset.read_card(folder)), dataset.build_in_manifest(folder)
    by_build = defaultdict[str, dict[str, Any]](dict)
    for path, file in folder.walk("data"):
        if build := dataset.build_of(path):
            by_build[build][path] = file
    builds = []
    for name, files in by_build.items():
        size, report = sum(f["size"] for f in files.values()), files.get(dataset.report_path(name))
        time = report["time"] if report else 0
        builds.append(StoredBuild(name, list(files), size, time, name in newest))
    return sorted(builds, key=lambda build: (build.name != newest[0], -build.time, build.name))


def older_builds(builds: list[StoredBuild], keep: int = 1) -> list[StoredBuild]:
    """The sealed builds other than the newest `keep`."""
    return [build for build in [b for b in builds if b.is_sealed][keep:] if not build.is_newest]


def tidy_builds(session: Session, previous: str | None, *, spares_previous: bool) -> None:
    """After a seal, remove the builds that were never sealed, and those beyond `keep_versions`.

    `previous` was the newest until now, so it goes last. A killed run may have sealed a later one.
    """
    context, note = session.context, session.pool.observer.note
    newest, *others = stored_builds(context.folder)
    builds = [newest, *sorted(others, key=lambda build: build.name != previous)]
    expired = older_builds(builds, context.recipe.keep_versions or len(builds))
    expired = [build for build in expired if not (spares_previous and build.name == previous)]
    remove_builds(session, expired + [build for build in builds if not build.is_sealed])
    context.folder.remove(name for name in newest.files if "/report-" in name)  # see `switch_to`
    for build in older_builds(builds):
        if build in expired:
            note(f"Removed the build {build.name}, as `keep_versions` asks.")
        elif not (context.recipe.output.source_names or _hides_names(context.folder, build)):
            note(
                f"Warning: the older build {build.name} still has file names and ids. Run "
                "`pretok clean --versions` before you share the whole folder."
            )


def _hides_names(folder: Store, build: StoredBuild) -> bool:
    with suppress(PretokError):
        return not read_manifest(folder, build.name).recipe["output"]["source_names"]
    return False


def remove_builds(session: Session, builds: list[StoredBuild]) -> None:
    """The manifests go first, so that a kill leaves no sealed build with files missing."""
    folder = session.context.folder
    manifests = [dataset.manifest_path(build.name) for build in builds if build.is_sealed]
    if builds:
        session.lock_handle.confirm()
    for names in (manifests, [name for build in builds for name in build.files]):
        run_guarded(partial(folder.remove, names), session.lock_handle.require)


def list_versions(location: str | os.PathLike[str]) -> list[Version]:
    """The sealed builds, newest first. All are listed even if the location names one."""
    folder, _ = dataset.parse_location(location)
    if folder.url.startswith(("http://", "https://")):
        raise RecipeError("A web server cannot list its builds. Give a folder, s3:// or hf://.")
    newest = read_manifest(pinned(folder)).build
    versions = _released(folder) if folder.is_on_hub else _stored(folder)
    return sorted(versions, key=lambda version: version.build != newest)


def _stored(folder: Store) -> Iterator[Version]:
    for build in (build for build in stored_builds(folder) if build.is_sealed):
        manifest = read_manifest(folder, build.name)
        yield _version(manifest, build.time, build.bytes, manifest.call_with_files(folder.url))


def _released(folder: Store) -> Iterator[Version]:
    """On the Hub, `main` holds only the newest build, and each release has a tag."""
    repo = json.dumps(Address.parse(folder.url).repo)
    for tag, (tagged, time) in released_builds(folder).items():
        manifest = read_manifest(tagged)
        size = sum(file.size for file in manifest.listed_files())
        yield _version(manifest, time, size, f'load_dataset({repo}, revision="{tag}")')


def _version(manifest: DatasetManifest, time: float, size: int, load: str) -> Version:
    shown = datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
    return Version(manifest.build, shown, size, manifest.splits["train"].rows, load)
