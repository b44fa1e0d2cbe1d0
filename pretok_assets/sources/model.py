"""What the rest of pretok knows about a corpus: files, slices of them, and records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from io import BufferedReader
from typing import Any, NamedTuple, Self

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class SourceFile:
    source: str
    name: str
    """The path below its entry, as people see it. It is unique in its source, and publishable."""
    stable_name: str
    """The name that is hashed: the entry's number, then the path below it without extensions."""
    url: str
    """Where to read it. It may hold credentials, so it is never shown, stored or hashed."""
    size: int
    version: str
    """Changes whenever the content might have."""
    format: str
    compression: str | None
    attributes: tuple["SourceFile", ...] = field(default=(), kw_only=True)
    """The files whose records add fields to this one's."""

    @property
    def identity(self) -> Self:
        """The file without its URL, so that a moved folder or a re-signed URL changes nothing."""
        return replace(self, url="", attributes=tuple(each.identity for each in self.attributes))


@dataclass(frozen=True)
class Member(SourceFile):
    """A file inside an archive, which is open only while the archive is being read.

    Its name starts with the archive's name.
    """

    stream: BufferedReader


@dataclass(frozen=True)
class Fetched(SourceFile):
    """A small remote file that was downloaded ahead, whole and in the version that was listed."""

    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Listing:
    files: tuple[SourceFile, ...]
    passed_over: tuple[str, ...]
    """Files that lie among the corpus but are not part of it, each as `source: name`."""
    unchosen: dict[str, int] = field(default_factory=dict)
    """By source, the number of files that `file_fraction` leaves unread."""
    unmatched_patterns: tuple[str, ...] = ()
    """The `exclude` patterns that match nothing, each as `source: pattern`."""
    lists: tuple[SourceFile, ...] = ()

    def warnings(self) -> Iterator[str]:
        if self.unmatched_patterns:
            yield (
                f"Warning: `exclude` matches nothing with {_first_few(self.unmatched_patterns)}. "
                "A pattern is compared with the paths below an entry of `path`."
            )
        if self.passed_over:
            yield f"Passed over, as not corpus text: {_first_few(self.passed_over)}"


def _first_few(names: tuple[str, ...]) -> str:
    return ", ".join(names[:5]) + (f", and {len(names) - 5:,} more" if names[5:] else "")


@dataclass(frozen=True)
class Slice:
    """Part of a large file. `start` and `stop` are in whatever unit suits its format."""

    start: int
    stop: int
    first_ordinal: int = 0
    first_line: int = 1


@dataclass(frozen=True)
class Piece:
    """One file, a slice of a large one, or a group of small ones: the unit of reading."""

    source: str
    name: str
    files: tuple[SourceFile, ...]
    part: Slice | None = None


@dataclass(frozen=True)
class Corpus:
    settings: str
    """A fingerprint of the recipe keys that decide which files these are."""
    pieces: tuple[Piece, ...]
    passed_over: tuple[str, ...]
    slicing: dict[str, str] = field(default_factory=dict)
    """By source, a fingerprint of the keys that decide a file's slices."""
    lists: tuple[SourceFile, ...] = ()
    """The files of `decontaminate` and `remove`. The `source` of each is its entry's name."""

    def inputs(self) -> list[SourceFile]:
        return [*self.files(), *self.lists]

    def files(self) -> list[SourceFile]:
        return list(dict.fromkeys(file for piece in self.pieces for file in piece.files))

    def without_urls(self) -> Self:
        pieces = (replace(p, files=tuple(file.identity for file in p.files)) for p in self.pieces)
        lists = tuple(file.identity for file in self.lists)
        return replace(self, pieces=tuple(pieces), lists=lists)

    def changes(self, later: "Corpus") -> dict[str, list[str]]:
        """The files that were `added`, `removed` or `changed` since."""
        then, now = (
            {f"{f.source}: {f.name}": f.identity for f in corpus.files()}
            | {f"the list {f.source}: {f.name}": f.identity for f in corpus.lists}
            for corpus in (self, later)
        )
        found = {
            "added": [name for name in now if name not in then],
            "removed": [name for name in then if name not in now],
            "changed": [name for name in then if name in now and then[name] != now[name]],
        }
        return {kind: names for kind, names in found.items() if names}


class Problem(NamedTuple):
    reason: str
    """A ledger name, such as `invalid_json`."""
    detail: str
    """Continues the sentence "line 12 ...", and goes on to say what to change."""


class Notes(NamedTuple):
    """What a template says of a text, as in `Composed`. Here the offsets count bytes."""

    gist: bytes | None = None
    """What the record itself contributed to a text that has a template's wording around it."""
    original: bytes | None = None
    written_at: list[int] | None = None
    loss_at: list[int] | None = None
    excerpts: str | None = None


class Record(NamedTuple):
    """One document, or the place where a broken one was. Blank lines are not records."""

    line: int
    """The line where it starts in a text format, or its row in a table. Both count from 1."""
    text: bytes
    """Valid UTF-8. Empty where the text is null or empty, or there is a problem."""
    id: str = ""
    problem: Problem | None = None
    repaired: bool = False
    """Whether a lone surrogate became U+FFFD."""
    file: str = ""
    """The name of the archive's member that holds it. For a `map` step, any file's name."""
    notes: Notes = Notes()
    fields: dict[str, Any] | None = None
    """At least the fields that the source names. A format sets this, and `shaped` consumes it."""
    columns: tuple[str, ...] = ()
    """The names of all of a table's fields."""
    size: int = 0
    """About how many bytes its fields have, if that is known without counting."""
    noted: tuple[str, ...] = ()
    """The fields that the source names, and that this record is the first to have."""
    changed_by: tuple[str, ...] = ()
    """The steps that changed its text."""
    dropped_as: str = ""
    """The ledger item of the `where` that dropped it. Its text is then `dropped_text`."""
    dropped_text: bytes = b""
    repeat_fields: str = ""
    """The fields that `repeat` needs, as `save_fields` writes them."""

    def failed(self, problem: Problem) -> "Record":
        """No later step sees the record."""
        return self._replace(text=b"", problem=problem, repaired=False, fields=None)


def encode_text(text: str) -> tuple[bytes, bool]:
    """Encode text as UTF-8, and say whether a lone surrogate had to be replaced."""
    try:
        return text.encode(), False
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode(), True
