"""Read a piece's files in turn, as `on_bad_record` and `on_bad_file` say.

The steps take the records of all the files as one stream, so that small files make full batches.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pretok_assets import sources
from pretok_assets.engine.keys import name_hash
from pretok_assets.errors import BadFile, InputError
from pretok_assets.recipe import Source
from pretok_assets.sources import Piece, Record, Slice, SourceFile
from pretok_assets.sources.composing import Composer
from pretok_assets.sources.fields import size_of
from pretok_assets.sources.mapping import Call
from pretok_assets.sources.memory import out_of_memory
from pretok_assets.store.sizes import Sizes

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
    composer: Composer | None
    sizes: Sizes
    note: Callable[[str], None]
    bad_files: list[BadFile] = field(default_factory=list)
    """The files that were skipped."""
    _current: SourceFile | None = None
    _origins: deque[tuple[SourceFile, int, int]] = field(default_factory=deque)
    """The file, its hash and the ordinal of each record that is still in the steps."""
    _with_bad_record: dict[str, BadFile] = field(default_factory=dict)
    _unreadable: list[BadFile] = field(default_factory=list)

    def read(self, piece: Piece, calls: Mapping[str, Call]) -> Iterator[LocatedRecord]:
        """Yield the piece's records. After a fatal bad file, read on only to report the others."""
        source, file, fatal = self.source, piece.files[0], self._with_bad_record
        records = sources.shaped(
            self._unshaped(piece), source, self.composer, self.max_bytes, calls
        )
        try:
            for record in records:
                file, file_hash, ordinal = self._origins.popleft()
                name = record.file or file.name
                if record.problem and source.on_bad_record == "fail":
                    problem = (
                        f"{name}, line {record.line} {record.problem.detail}\n"
                        "Set `on_bad_record: skip` on this source to count such records and go on."
                    )
                    fatal.setdefault(file.name, sources.bad_file(file, problem).files[0])
                if not (fatal or self._unreadable):
                    yield LocatedRecord(name, file_hash, ordinal, record)
        except MemoryError:
            raise out_of_memory(self._current or file) from None
        self._stop_if_fatal()

    def require_unchanged(self) -> None:
        """Raise if the file being read has changed. Each earlier file was checked at its end."""
        if self._current:
            sources.require_unchanged(self._current)

    def _unshaped(self, piece: Piece) -> Iterator[Record]:
        source, part = self.source, piece.part
        for file in sources.fetched_ahead(piece.files, self.sizes.small_file_bytes):
            self._current, faults = file, self._count_faults()
            sources.require_unchanged(file)
            file_hash, listed = name_hash(source.name, file.stable_name), file.identity
            skips = source.on_bad_file == "skip"
            try:
                records = self._if_whole(file) if skips else self._records(file, part)
                for ordinal, record in enumerate(records, part.first_ordinal if part else 0):
                    self._origins.append((listed, file_hash, ordinal))
                    yield record
                    if file.name in self._with_bad_record:
                        break
            except InputError as error:
                self._unreadable += error.files
            sources.require_unchanged(file, after_fault=self._count_faults() > faults)
            if source.reads_every_field:  # reading on would call a step, which may be slow
                self._stop_if_fatal()
        self._current = None

    def _count_faults(self) -> int:
        return len(self._with_bad_record) + len(self._unreadable) + len(self.bad_files)

    def _stop_if_fatal(self) -> None:
        if fatal := [*self._with_bad_record.values(), *self._unreadable]:
            raise InputError.of(fatal)

    def _records(self, file: SourceFile, part: Slice | None = None) -> Iterator[Record]:
        return sources.read_unshaped(file, self.source, self.max_bytes, part, self.note)

    def _if_whole(self, file: SourceFile) -> Iterable[Record]:
        """Return a file's records only if all of it can be read. A large file is read twice."""
        held, size = [], 0
        try:
            for record in self._records(file):
                if (size := size + size_of(record) + _RECORD_BYTES) <= self.sizes.block_bytes:
                    held.append(record)
        except InputError as error:
            self.bad_files += error.files
            return ()
        return held if size <= self.sizes.block_bytes else self._records(file)
