"""What a release did. This is separate from the Hub's client, which is slow to import."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Publication:
    """What a release changed, or in a dry run would change."""

    repo: str
    url: str
    commit: str | None
    """The head of `main` afterwards. None in a dry run."""
    tag: str
    added: tuple[str, ...]
    """New and replaced files."""
    deleted: tuple[str, ...]
    commits: int
