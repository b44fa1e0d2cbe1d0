"""Bring a repository to a release: look, make the next commits, and look again until none is left.

At every commit a reader gets the whole old release, the whole new one, or (before the first) an
error. All state is on the Hub, so any machine that has the store can finish an interrupted release.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from pretok_assets.errors import PretokError
from pretok_assets.publish.hub.access import NoAccessError, require_access
from pretok_assets.publish.hub.calls import FREE_PRIVATE_BYTES, FREE_STORAGE
from pretok_assets.publish.hub.contents import Contents
from pretok_assets.publish.hub.edits import ParsedCard, require_unedited
from pretok_assets.publish.hub.plan import PLACEHOLDER, Commit, Snapshot, plan_release, require_ours
from pretok_assets.publish.hub.repository import Repository
from pretok_assets.publish.hub.visibility import Visibility, visibility_for
from pretok_assets.publish.publication import Publication
from pretok_assets.recipe import Recipe, Release
from pretok_assets.store.files import Store

ADVISED_FILES_PER_REPO = 100_000
MAX_LOST_RACES = 10


def require_publishable(recipe: Recipe, release: Release) -> None:
    """Raise now, and not after a long build, if the token or the visibility is wrong."""
    require_access(release)
    found = Repository(release.repo, lambda _: None).visibility()
    visibility_for(release, found, list(recipe.card.metadata))


def publish(
    folder: Store,
    release: Release,
    *,
    dry_run: bool = False,
    overwrite_card: bool = False,
    verified: Collection[str],
    progress: Callable[[str, int, int], None],
    note: Callable[[str], None],
) -> Publication:
    """Publish a sealed dataset folder. Whatever is refused is refused before any upload.

    `verified` holds the checksums that the gate verified. The card and the manifest must be
    among them, and the other files are checked against the manifest.
    """
    contents = Contents.read(folder, verified)
    try:
        require_access(release, note)
    except NoAccessError as error:
        if not dry_run:
            raise
        note(f"{error}\nThis dry run takes a repository that it cannot see for a new one.")
    repo = Repository(release.repo, note)
    repo.require_valid(contents.card_text)
    card_keys = list(map(str, ParsedCard.parse(contents.card_text).metadata))
    found = repo.visibility()
    wanted = visibility_for(release, found, card_keys)
    if not (found or dry_run):
        repo.create(private=release.private)
    start = repo.snapshot() if found or not dry_run else Snapshot()
    require_ours(repo.name, contents, start)
    if not overwrite_card:
        require_unedited(repo, contents, start)
    if not dry_run and found != wanted:
        _restrict(repo, wanted)
    if wanted.gated != (found.gated if found else False):
        verb = "A release would set" if dry_run else "Set"
        note(f"{verb} the gate of {repo.name} to {wanted.gated}.")
    for warning in _warnings(release, wanted, contents, start):
        note(warning)
    plan = plan_release(contents, start)

    head, commits = None, sum(map(len, plan.phases))
    if not dry_run:
        run = _Run(repo, contents, start, progress, total=len(plan.added))
        head, commits = run.finish(), run.commits
    return Publication(repo.name, repo.url, head, contents.tag, plan.added, plan.deleted, commits)


def _restrict(repo: Repository, wanted: Visibility) -> None:
    """Set the gate, and look again: creating a repository succeeds if someone else just has."""
    if wanted.gated:
        repo.gate(wanted.gated)
    if repo.visibility() != wanted:
        raise PretokError(
            f"{repo.name} is not as private or as gated as the recipe says. Nothing was "
            "uploaded.\nLook at its settings on the Hub, and release again."
        )


def _warnings(
    release: Release, visibility: Visibility, contents: Contents, start: Snapshot
) -> Iterator[str]:
    if release.gated and release.gated != visibility.gated:
        yield f"{release.repo} keeps its `manual` gate, since a release never loosens one."
    if len(contents.files) >= ADVISED_FILES_PER_REPO:
        yield "The Hub advises under 100,000 files a repository. Raise `output.rows_per_file`."
    # Replaced files stay in the history, where they still count towards the quota.
    new = [file for file in contents.data if file.path not in start.files]
    size = sum(file.size for file in new) + sum(file.size for file in start.files.values())
    if new and size > FREE_PRIVATE_BYTES and visibility.private:
        yield (
            f"{release.repo} is private, and will hold at least {size / 1e9:,.0f} GB. "
            f"{FREE_STORAGE} Without a paid plan, the repository must be public."
        )


@dataclass
class _Run:
    repo: Repository
    contents: Contents
    start: Snapshot
    progress: Callable[[str, int, int], None]
    total: int
    commits: int = 0

    def finish(self) -> str:
        """Commit until the plan is empty, so every file on the Hub matches, and then tag."""
        snapshot, lost_races = self.start, 0
        while (plan := plan_release(self.contents, snapshot)).phases:
            before = self.commits
            snapshot = self._commit(plan.phases[0], snapshot.commit, left=len(plan.added))
            lost_races = 0 if self.commits > before else lost_races + 1
            if lost_races == MAX_LOST_RACES:
                raise PretokError(
                    f"Someone else keeps committing to {self.repo.name}. "
                    "Release again once they are done: finished work is kept."
                )
        self._tag(snapshot.commit)
        return snapshot.commit

    def _commit(self, phase: list[Commit], head: str, left: int) -> Snapshot:
        done = self.total - left

        def sent(files: int) -> None:
            self.progress("upload", max(0, min(done + files, self.total)), self.total)

        for commit in phase:
            is_counted = commit.add != (PLACEHOLDER,)
            landed = self.repo.commit(commit, head, sent if is_counted else lambda _: None)
            if landed is None:
                snapshot = self._look()
                self.commits += commit.is_in(snapshot)
                return snapshot
            head, done, self.commits = landed, done + len(commit.add), self.commits + 1
        snapshot = self._look()
        for commit in phase:
            if wrong := snapshot.lacks(commit.add):
                raise PretokError(
                    f"{wrong[0].path} was sent to {self.repo.name}, but the Hub does not hold it "
                    "with the right checksum.\nCheck that no .gitignore there covers it, and "
                    "release again."
                )
        return snapshot

    def _look(self) -> Snapshot:
        """Take a new snapshot, and raise if someone else has changed the card or the manifest."""
        snapshot = self.repo.snapshot()
        require_ours(self.repo.name, self.contents, snapshot)
        for label in (self.contents.card, self.contents.manifest):
            now, then = snapshot.files.get(label.path), self.start.files.get(label.path)
            is_unchanged = now is None or (then is not None and now.blob_id == then.blob_id)
            if not (is_unchanged or label.matches(now) or PLACEHOLDER.matches(now)):
                raise PretokError(
                    f"Someone else changed {label.path} in {self.repo.name} during this release, "
                    "so it stopped.\nLook at their change, and release again."
                )
        return snapshot

    def _tag(self, head: str) -> None:
        tag = self.contents.tag
        if not self.repo.tag(tag, head) and self.repo.snapshot(tag).lacks(self.contents.files):
            raise PretokError(
                f"{self.repo.name} is up to date, but its tag {tag} points at other files.\n"
                "Delete that tag on the Hub, and release again."
            )
