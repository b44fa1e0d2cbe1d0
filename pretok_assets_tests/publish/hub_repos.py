"""What the stand-in Hub keeps: repositories, with every commit."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property


class Refusal(Exception):
    """Raise it from a fault to answer with an error."""

    def __init__(self, status, message="Injected fault", headers=None):
        self.reply = status, {"error": message}, headers or {}


@dataclass(frozen=True)
class Blob:
    content: bytes
    lfs: bool = False

    @cached_property
    def sha256(self):
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def git_id(self):
        stored = f"oid sha256:{self.sha256}\n".encode() if self.lfs else self.content
        return hashlib.sha1(b"blob %d\0" % len(stored) + stored).hexdigest()

    @property
    def etag(self):
        return self.sha256 if self.lfs else self.git_id


@dataclass
class Repo:
    private: bool
    commits: dict[str, dict[str, Blob]] = field(default_factory=dict)
    """Oldest first."""
    tags: dict[str, str] = field(default_factory=dict)
    gated: str | bool = False

    @property
    def head(self):
        return next(reversed(self.commits))

    def resolve(self, revision):
        commit = self.head if revision in (None, "main") else self.tags.get(revision, revision)
        if commit not in self.commits:
            raise Refusal(404, "Invalid rev id", {"X-Error-Code": "RevisionNotFound"})
        return commit

    def tree(self, revision=None):
        return self.commits[self.resolve(revision)]

    def files(self, revision=None):
        return {path: blob.content for path, blob in self.tree(revision).items()}

    def append(self, tree):
        state = [*self.commits, *(path + blob.git_id for path, blob in tree.items())]
        self.commits[hashlib.sha1(" ".join(state).encode()).hexdigest()] = tree

    def push(self, changes):
        """Commit as someone else. None deletes a file."""
        tree = self.tree() | {p: c if c is None else Blob(c) for p, c in changes.items()}
        self.append({path: blob for path, blob in tree.items() if blob})
