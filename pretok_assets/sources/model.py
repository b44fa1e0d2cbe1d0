"""What the rest of pretok knows about a corpus: files, slices of them, and records."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class SourceFile:
    source: str
    name: str
    """As people see it: the path below its entry. Unique in its source, and safe to publish."""
    place: str
    """As the hashes see it: the entry's number, then the path below it without extensions."""
    url: str
    """Where to read it. It may hold credentials, so it is never shown, and enters no hash."""
    size: int
    version: str
    """Changes whenever the content might have."""
    format: str
    compression: str | None


@dataclass(frozen=True)
class Listing:
    files: tuple[SourceFile, ...]
    passed_over: tuple[str, ...]
    """Files that lie among the corpus but are not part of it, each as `source: name`."""

    @property
    def remark(self) -> str | None:
        shown, rest = self.passed_over[:5], self.passed_over[5:]
        more = f", and {len(rest):,} more" if rest else ""
        return f"Passed over, as not corpus text: {', '.join(shown)}{more}" if shown else None


@dataclass(frozen=True)
class Slice:
    """Part of a large file. `start` and `stop` are in whatever unit suits its format."""

    start: int
    stop: int
    first_ordinal: int = 0
    first_line: int = 1


class Problem(NamedTuple):
    reason: str
    """A ledger name, such as `invalid_json`."""
    detail: str
    """Continues the sentence "line 12 ...", and goes on to say what to change."""


class Record(NamedTuple):
    """One document, or one broken attempt at a document. Blank lines are not records."""

    line: int
    """Where it starts: a line of a text format, else a row. Both count from 1."""
    text: bytes
    """Valid UTF-8. Empty where the text is null or empty, or there is a problem."""
    id: str = ""
    problem: Problem | None = None
    repaired: bool = False
    """Whether a lone surrogate became U+FFFD."""
