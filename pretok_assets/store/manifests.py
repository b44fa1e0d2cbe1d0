"""The record of what a unit made. A unit writes its files first and its manifest last.

Everything is named by the unit's fingerprint, so a name only ever holds one content: a second
writer, or a task that a cluster ran twice, can do no harm.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import SupportsInt

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.store.durable import DurableStore
from pretok_assets.store.files import Sink, Store, StoredFile
from pretok_assets.store.ledger import FLOWING, Entry, Ledger, LedgerItem, Quantity
from pretok_assets.store.records import load_record, save_record
from pretok_assets.store.row_groups import list_row_groups
from pretok_assets.store.runs import Run, RunWriter, write_run
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.uploads import Uploads

STAGES = "stages"
_ROW_GROUP_BYTES = 2**22


@dataclass(frozen=True)
class Table:
    """A Parquet file. Its `kind` is the view in which the checks find it."""

    kind: str
    file: StoredFile
    rows: int
    side: str = ""
    """The side, the source or the block that it is about, if a plan needs to know."""
    first_idx: int = 0
    row_groups: str = ""
    """For a published file, the size and checksum of each row group."""


@dataclass(frozen=True)
class Manifest:
    fingerprint: str
    runs: tuple[Run, ...] = ()
    tables: tuple[Table, ...] = ()
    ledger: Ledger = Ledger()  # noqa: RUF009
    notes: tuple[str, ...] = ()
    finished: bool = False

    @property
    def source(self) -> str:
        """The source of a unit that reads or encodes text. It is empty if there was no record."""
        return next((entry.source for entry in self.ledger.entries), "")

    def files(self) -> list[StoredFile]:
        in_runs = [file for run in self.runs for file in (run.data, run.index)]
        return in_runs + [table.file for table in self.tables]

    def restamped(self, stamps: dict[str, str]) -> "Manifest":
        def fresh(file: StoredFile) -> StoredFile:
            return replace(file, stamp=stamps.get(file.path, file.stamp))

        runs = tuple(replace(r, data=fresh(r.data), index=fresh(r.index)) for r in self.runs)
        tables = tuple(replace(table, file=fresh(table.file)) for table in self.tables)
        return replace(self, runs=runs, tables=tables)


def manifest_name(stage: str, fingerprint: str) -> str:
    return f"{STAGES}/{stage}/{fingerprint}.json"


def runs_of(manifests: Iterable[Manifest], side: str | None = None) -> Iterator[Run]:
    return (run for manifest in manifests for run in manifest.runs if side in (None, run.side))


def tables_of(manifests: Iterable[Manifest], kind: str) -> Iterator[Table]:
    return (table for manifest in manifests for table in manifest.tables if table.kind == kind)


def read_table(store: Store, table: Table, columns: list[str] | None = None) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(store.read_intact(table.file)))
    return file.read(columns, use_threads=False)


class UnitWriter:
    """Collects what a unit writes and counts."""

    def __init__(
        self,
        store: Store,
        sizes: Sizes,
        stage: str,
        fingerprint: str,
        tables: Mapping[str, pa.Schema],
        items: Sequence[LedgerItem],
    ) -> None:
        self.store, self.sizes, self._schemas, self._items = store, sizes, tables, items
        self._stage, self._name = stage, manifest_name(stage, fingerprint)
        self._fingerprint, self._uploads = fingerprint, Uploads(store.url)
        self._runs: list[Run] = []
        self._tables: list[Table] = []
        self._entries: list[Entry] = []
        self._notes: set[str] = set()

    @contextmanager
    def run(
        self, schema: pa.Schema, side: str = "", compression: str | None = None
    ) -> Iterator[RunWriter]:
        name = self._next_name(f"run-{len(self._runs)}")
        with write_run(self._uploads, name, schema, side, compression) as writer:
            yield writer
        self._runs.append(writer.run)

    def table(self, kind: str, batches: Iterable[pa.RecordBatch], side: str = "") -> None:
        """Store the batches as one table of this kind, or nothing if there are none."""
        schema = self._schemas[kind]
        batches = _joined(batch.select(schema.names).cast(schema) for batch in batches)
        name = self._next_name(f"{kind}-{len(self._tables)}.parquet")
        if written := write_table(self._uploads, name, batches, kind, side):
            self.add(written)

    def add(self, table: Table) -> None:
        self._tables.append(table)

    def count(
        self, quantity: Quantity, item: str, amount: SupportsInt, source: str = "", side: str = ""
    ) -> None:
        if quantity in FLOWING and not any(declared.covers(item) for declared in self._items):
            raise LookupError(f"{item} is not among the ledger items that this stage declares")
        self._entries.append(Entry(source, side, quantity, item, int(amount)))

    def note(self, message: str) -> None:
        self._notes.add(message)

    def save(self, *, finished: bool) -> Manifest:
        """Write the manifest. An unfinished one is a checkpoint for `resume`."""
        ledger = Ledger.of(self._entries)
        self._entries = list(ledger.entries)
        contents = tuple(self._runs), tuple(self._tables), ledger, tuple(sorted(self._notes))
        manifest = Manifest(self._fingerprint, *contents, finished=finished)
        manifest = manifest.restamped(self._uploads.finish())
        save_record(self.store, self._name, manifest)
        return manifest

    def resume(self, *, even_if_finished: bool = False) -> Manifest:
        """Carry on from the checkpoint if it is intact, and return it, or else an empty one."""
        saved = load_record(self.store, self._name, Manifest)
        is_wanted = saved and (even_if_finished or not saved.finished)
        if not (saved and is_wanted and all(map(self.store.is_intact, saved.files()))):
            return Manifest(self._fingerprint)
        self._runs, self._tables = list(saved.runs), list(saved.tables)
        self._entries = list(saved.ledger.entries)
        return saved

    def by_product(self, fingerprint: str) -> "UnitWriter":
        return UnitWriter(self.store, self.sizes, self._stage, fingerprint, {}, ())

    def _next_name(self, suffix: str) -> str:
        return f"{self._name.removesuffix('.json')}.{suffix}"


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join small batches, since many tiny row groups are slow to write and to query."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) >= _ROW_GROUP_BYTES:
            yield pa.concat_batches(held)
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def _write_with_arrow(sink: Sink, batches: Iterator[pa.RecordBatch]) -> None:
    """Each batch is a row group."""
    first = next(batches)
    with pq.ParquetWriter(sink, first.schema, compression="zstd", use_dictionary=False) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def write_table(
    store: Store,
    name: str,
    batches: Iterable[pa.RecordBatch],
    kind: str,
    side: str,
    *,
    is_published: bool = False,
    write: Callable[[Sink, Iterator[pa.RecordBatch]], None] = _write_with_arrow,
) -> Table | None:
    """Stream batches into a Parquet file, unless there are none."""
    remaining, rows = iter(batches), list[int]()
    if (first := next(remaining, None)) is None:
        return None

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in chain([first], remaining):
            rows.append(len(batch))
            yield batch

    target = DurableStore(store.url) if is_published else store
    with target.create(name, "sha256" if is_published else "xxh3") as sink:
        write(sink, counted())
        row_groups = list_row_groups(sink.read_back, sink.tell()) if is_published else ""
    return Table(kind, sink.stored, sum(rows), side, row_groups=row_groups)
