"""Read a piece's files in turn, as `on_bad_record` and `on_bad_file` say."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pretok_assets import sources
from pretok_assets.engine.keys import name_hash
from pretok_assets.errors import BadFile, InputError
from pretok_assets.recipe import Source
from pretok_assets.sources import Piece, Record, Slice, SourceFile
from pretok_assets.store.sizes import Sizes
from pretok_assets.tokenizer.chat import ChatTemplate

_RECORD_BYTES = 256


class LocatedRecord(NamedTuple):
    file: str
    file_hash: int
    """The hash of the file's stable name."""
    ordinal: int
    record: Record


@dataclass
class PieceReader:
    source: Source
    max_bytes: int
    chat: ChatTemplate | None
    sizes: Sizes
    note: Callable[[str], None]
    bad_files: list[BadFile] = field(default_factory=list)
    """The files that were skipped."""
    _current: SourceFile | None = None

    def read(self, piece: Piece) -> Iterator[LocatedRecord]:
        """Yield the piece's records. After a fatal bad file, read on only to report the others."""
        fatal: list[BadFile] = []
        for file in sources.fetched_ahead(piece.files, self.sizes.small_file_bytes):
            self._current, faults = file, len(fatal) + len(self.bad_files)
            sources.require_unchanged(file)
            try:
                located = self._located(file, piece.part)
                yield from deque(located, maxlen=0) if fatal else located
            except InputError as error:
                fatal += error.files
            sources.require_unchanged(file, after_fault=len(fatal) + len(self.bad_files) > faults)
        self._current = None
        if fatal:
            raise InputError.of(fatal)

    def require_unchanged(self) -> None:
        """Raise if the file being read has changed. Each earlier file was checked at its end."""
        if self._current:
            sources.require_unchanged(self._current)

    def _located(self, file: SourceFile, part: Slice | None) -> Iterator[LocatedRecord]:
        source, file_hash = self.source, name_hash(self.source.name, file.stable_name)
        records = (
            self._if_whole(file) if source.on_bad_file == "skip" else self._records(file, part)
        )
        for ordinal, record in enumerate(records, part.first_ordinal if part else 0):
            name = record.member or file.name
            if record.problem and source.on_bad_record == "fail":
                raise sources.bad_file(
                    file,
                    f"{name}, line {record.line} {record.problem.detail}\n"
                    "Set `on_bad_record: skip` on this source to count such records and go on.",
                )
            yield LocatedRecord(name, file_hash, ordinal, record)

    def _records(self, file: SourceFile, part: Slice | None = None) -> Iterator[Record]:
        return sources.read(file, self.source, self.max_bytes, part, self.chat, self.note)

    def _if_whole(self, file: SourceFile) -> Iterable[Record]:
        """Return a file's records only if all of it can be read. A large file is read twice."""
        held, size = [], 0
        try:
            for record in self._records(file):
                if (size := size + len(record.text) + _RECORD_BYTES) <= self.sizes.block_bytes:
                    held.append(record)
        except InputError as error:
            self.bad_files += error.files
            return ()
        return held if size <= self.sizes.block_bytes else self._records(file)
