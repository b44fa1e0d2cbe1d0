"""Decide the commits that turn a snapshot of the repository into the release.

Readers follow the card, so the files that it points at change only in the commit that switches to
the new release. A plan depends on the snapshot alone, so to resume, or to recover from a race, is
simply to plan again.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from huggingface_hub import RepoFile

from pretok_assets.errors import PretokError
from pretok_assets.publish.hub.contents import Contents, Outgoing
from pretok_assets.recipe.model import VALIDATION
from pretok_assets.store.dataset import (
    CARD,
    CARD_MARK,
    MANIFEST,
    PLACEHOLDER_CARD,
    build_in_card,
    build_of,
    data_pattern,
)

FILES_PER_COMMIT = 100
PLACEHOLDER = Outgoing.of(CARD, PLACEHOLDER_CARD.encode())


@dataclass(frozen=True)
class Snapshot:
    """The repository at one commit. The defaults describe one that does not exist yet."""

    commit: str = ""
    files: Mapping[str, RepoFile] = field(default_factory=dict)
    card: str | None = None

    def lacks(self, files: Sequence[Outgoing]) -> tuple[Outgoing, ...]:
        return tuple(file for file in files if not file.matches(self.files.get(file.path)))


@dataclass(frozen=True)
class Commit:
    message: str
    add: tuple[Outgoing, ...] = ()
    delete: tuple[str, ...] = ()
    """The paths to delete. One that ends in `/` is a whole folder."""

    def is_in(self, snapshot: Snapshot) -> bool:
        folders = tuple(path for path in self.delete if path.endswith("/"))
        remains = any(path in self.delete or path.startswith(folders) for path in snapshot.files)
        return not remains and not snapshot.lacks(self.add)


@dataclass(frozen=True)
class ReleasePlan:
    phases: list[list[Commit]]
    """Each phase is checked against the Hub's hashes before the next one starts."""
    added: tuple[str, ...]
    deleted: tuple[str, ...]


def plan_release(contents: Contents, snapshot: Snapshot) -> ReleasePlan:
    build, listed = contents.build, {file.path for file in contents.data}
    # An interrupted upload leaves no manifest, so pretok knows its own files by their names.
    stale = sorted(path for path in snapshot.files if build_of(path) and path not in listed)
    surplus = tuple(path for path in stale if build_of(path) == build)
    old = [path for path in stale if build_of(path) != build]
    data, labels = snapshot.lacks(contents.data), (contents.manifest, contents.card)
    is_live = build_in_card(snapshot.card or "") == build
    message = f"Release {contents.tag}"

    phases: list[list[Commit]] = []
    if is_live and len(data) + len(surplus) + len(labels) <= FILES_PER_COMMIT:
        changed = data + snapshot.lacks(labels)
        phases.append([Commit(message, changed, surplus)] if changed or surplus else [])
    else:
        if is_live or snapshot.card is None:
            phases.append([Commit("Hold readers off until the release is whole", (PLACEHOLDER,))])
        phases.append(list(_removals(surplus, snapshot)))
        phases.append(list(_uploads(build, data)))
        phases.append([Commit(message, labels)])
    phases.append(list(_removals(old, snapshot)))
    added = tuple(file.path for file in data + snapshot.lacks(labels))
    return ReleasePlan([phase for phase in phases if phase], added, tuple(stale))


def require_ours(repo: str, contents: Contents, snapshot: Snapshot) -> None:
    """Refuse to overwrite a stranger's file, or to serve one as part of the dataset."""
    advice = "Name another repository in `release.repo`, or remove that file on the Hub."
    has_builds = any(map(build_of, snapshot.files))  # then any other card is an edit of pretok's
    if snapshot.card is not None and CARD_MARK not in snapshot.card and not has_builds:
        raise PretokError(f"{repo} has a {CARD} that pretok did not write.\n{advice}")
    if MANIFEST in snapshot.files and snapshot.card is None and not has_builds:
        raise PretokError(f"{repo} has a {MANIFEST} that pretok did not write.\n{advice}")
    patterns = [
        data_pattern(contents.build, split) for split in ("train", "test", f"{VALIDATION}*")
    ]
    for path in snapshot.files:
        if not build_of(path) and any(PurePosixPath(path).match(p) for p in patterns):
            raise PretokError(
                f"{repo} has {path}, which pretok did not write and which would load as part of "
                f"this dataset.\n{advice}"
            )


def _uploads(build: str, files: tuple[Outgoing, ...]) -> Iterator[Commit]:
    for start in range(0, len(files), FILES_PER_COMMIT):
        yield Commit(f"Add files of build {build}", files[start : start + FILES_PER_COMMIT])


def _removals(paths: Collection[str], snapshot: Snapshot) -> Iterator[Commit]:
    """Yield the commits that delete paths, by whole folders where possible to save commits."""
    kept = {folder for path in snapshot.files.keys() - paths for folder in _folders(path)}
    targets = sorted({next((f for f in _folders(p) if f not in kept), p) for p in paths})
    for start in range(0, len(targets), FILES_PER_COMMIT):
        batch = tuple(targets[start : start + FILES_PER_COMMIT])
        yield Commit("Remove files of earlier builds", delete=batch)


def _folders(path: str) -> list[str]:
    """The folders above a path, outermost first."""
    return [path[: slash.end()] for slash in re.finditer("/", path)]
