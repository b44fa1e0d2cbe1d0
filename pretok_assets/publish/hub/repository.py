"""One dataset repository on the Hub, through calls that behave the same with Xet on and off.

Every commit names its parent. So a repeated request cannot commit twice, and no commit lands on
a change that its plan has not seen.
"""

import io
from collections.abc import Callable, Sequence
from functools import partial

from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    GitRefs,
    HfApi,
    RepoFile,
    get_session,
    get_token,
    hf_hub_url,
)
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
)

from pretok_assets.errors import PretokError
from pretok_assets.io.threads import map_ahead
from pretok_assets.publish.hub.calls import Caller, HubError, without_secrets
from pretok_assets.publish.hub.contents import Outgoing
from pretok_assets.publish.hub.plan import Commit, Snapshot
from pretok_assets.publish.hub.visibility import Gate, Visibility
from pretok_assets.store.dataset import CARD

FILES_PER_UPLOAD = 20
THREADS = 5


class Repository:
    def __init__(self, name: str, note: Callable[[str], None]) -> None:
        self.name = name
        self._api = HfApi(token=bool(get_token()), library_name="pretok")
        self._call = Caller(note)
        self.url = without_secrets(f"{self._api.endpoint}/datasets/{name}")

    def visibility(self) -> Visibility | None:
        """Who may download the repository, or None if it does not exist."""
        request = partial(self._api.dataset_info, self.name, expand=["private", "gated"])
        try:
            info = self._call(f"look up {self.name}", request)
        except HubError as error:
            if error.status in (401, 404):
                return None
            raise
        return Visibility(bool(info.private), info.gated or False)

    def gate(self, gated: Gate) -> None:
        request = partial(self._api.update_repo_settings, self.name, repo_type="dataset")
        self._call(f"gate {self.name}", partial(request, gated=gated))

    def create(self, *, private: bool) -> None:
        request = partial(self._api.create_repo, self.name, repo_type="dataset", exist_ok=True)
        self._call(f"create {self.name}", partial(request, private=private))

    def require_valid(self, card: str) -> None:
        """Have the Hub validate the card now. The client would wait until after the upload."""

        def complaints() -> list[str]:
            reply = get_session().post(
                f"{self._api.endpoint}/api/validate-yaml",
                json={"content": card, "repoType": "dataset"},
                headers=build_hf_headers(token=self._api.token),
            )
            if reply.status_code == 400 and (errors := reply.json().get("errors")):
                return [without_secrets(str(error.get("message")))[:500] for error in errors]
            hf_raise_for_status(reply)
            return []

        if found := self._call("validate the card", complaints):
            raise PretokError(
                f"The Hub does not accept the card: {'; '.join(found)}\n"
                "Correct the recipe's `card` section."
            )

    def head(self) -> str:
        for branch in self._refs().branches:
            if branch.name == "main":
                return branch.target_commit
        raise PretokError(f"{self.name} has no branch named main.")

    def snapshot(self, revision: str | None = None) -> Snapshot:
        commit = revision or self.head()

        def look() -> Snapshot:
            tree = self._api.list_repo_tree(
                self.name, recursive=True, revision=commit, repo_type="dataset"
            )
            files = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
            if CARD not in files:
                return Snapshot(commit, files)
            url = hf_hub_url(self.name, CARD, repo_type="dataset", revision=commit)
            reply = get_session().get(url, headers=build_hf_headers(token=self._api.token))
            hf_raise_for_status(reply)
            return Snapshot(commit, files, reply.text)

        return self._call(f"list {self.name}", look)

    def commit(self, commit: Commit, parent: str, sent: Callable[[int], None]) -> str | None:
        """Make a commit and return the new head, or None if `main` is no longer at `parent`.

        This very commit may have moved it, if an earlier attempt succeeded without an answer.
        """
        additions: list[CommitOperationAdd] = []
        for start in range(0, len(commit.add), FILES_PER_UPLOAD):
            additions += self._upload(commit.add[start : start + FILES_PER_UPLOAD])
            sent(len(additions))
        request = partial(
            self._api.create_commit,
            self.name,
            [*map(CommitOperationDelete, commit.delete), *additions],
            commit_message=commit.message,
            parent_commit=parent,
            repo_type="dataset",
        )
        try:
            return self._call(f"commit to {self.name}", request).oid
        except HubError as error:
            if error.status in (400, 404, 409, 412) and self.head() != parent:
                return None
            raise

    def tag(self, tag: str, commit: str) -> bool:
        """Create a tag, or return False if it exists already. An existing tag is never moved."""
        if tag in self.tags():
            return False
        request = partial(self._api.create_tag, self.name, repo_type="dataset", exist_ok=True)
        self._call(f"tag {self.name}", partial(request, tag=tag, revision=commit))
        return True

    def tags(self) -> list[str]:
        return [tag.name for tag in self._refs().tags]

    def _refs(self) -> GitRefs:
        request = partial(self._api.list_repo_refs, self.name, repo_type="dataset")
        return self._call(f"look up {self.name}", request)

    def _upload(self, files: Sequence[Outgoing]) -> list[CommitOperationAdd]:
        additions = list(map_ahead(Outgoing.addition, files, THREADS))

        def send() -> None:
            for addition in additions:
                # After a failure the client leaves a file wherever it stopped reading, so rewind.
                if isinstance(addition.path_or_fileobj, io.IOBase):
                    addition.path_or_fileobj.seek(0)
            self._api.preupload_lfs_files(
                self.name, additions, repo_type="dataset", num_threads=THREADS, free_memory=False
            )

        self._call(f"upload to {self.name}", send)
        return additions
