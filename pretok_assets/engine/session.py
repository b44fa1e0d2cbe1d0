"""One run's hold on a store: its lock, its workers, and the only code that changes its stages."""

import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from pretok_assets.engine.check import Finding
from pretok_assets.engine.context import Context, tokenizer_file
from pretok_assets.engine.earlier import EarlierRows
from pretok_assets.engine.pool import Batch, Pool, R, Task
from pretok_assets.engine.reuse import find_offers, take_unit
from pretok_assets.engine.stage import Stage, Unit
from pretok_assets.engine.state import (
    Planned,
    State,
    complete,
    corpus_record,
    list_corpus,
    pinned_corpus,
)
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.io.markers import STORE_MARKER
from pretok_assets.sources import Corpus, Piece, SourceFile
from pretok_assets.store import dataset
from pretok_assets.store.durable import DurableStore
from pretok_assets.store.files import PARTIAL, SCRATCH, DamagedFileError, Store
from pretok_assets.store.lock import LockHandle, lock
from pretok_assets.store.manifests import STAGES, UnitWriter
from pretok_assets.store.paged import Scratch
from pretok_assets.store.read_only import ReadOnlyStore
from pretok_assets.store.records import save_record
from pretok_assets.store.sealed import read_manifest, sealed_name
from pretok_assets.store.sizes import Sizes

_TASKS_SORTED = 2048


@dataclass
class Session:
    pool: Pool
    state: State
    """Replaced whenever this session changes the store."""
    lock_handle: LockHandle
    urls: dict[SourceFile, SourceFile] = field(default_factory=dict)
    """Each source file with its URL. The state has none, since it is paged to the store."""
    has_listed_sources: bool = False
    """Whether this session has listed the sources, and found that they match the pinned corpus."""
    listing_fault: PretokError | None = None
    """Why a command could not list the sources, kept for its run to fail with."""
    checked: set[str] = field(default_factory=set)
    """The checks that this session has run itself."""
    verdicts: dict[str, dict[str, Finding]] = field(default_factory=dict)
    """The verdicts that this session has read or written, by the name of their file."""
    begun: dict[str, Batch[set[str]]] = field(default_factory=dict)
    """The batches that were started ahead of `make`, by stage."""
    passed: set[str] = field(default_factory=set)
    """The stages that later ones may begin from: each is whole, and no check of it blocks."""

    @property
    def context(self) -> Context:
        return self.state.context

    def pin_corpus(self) -> Corpus:
        corpus = self._look(self.pool)
        self.lock_handle.require()
        save_record(self.context.store, corpus_record(self.context), corpus)
        if corpus != self.state.corpus:
            self._read(corpus)
        self.has_listed_sources = True
        return corpus

    def list_sources_again(self, *, may_grow: bool) -> None:
        """Raise if the sources no longer match the pinned corpus, and read the store again."""
        if corpus := self.state.corpus:
            for kind, names in corpus.changes(self._look(None)).items():
                if kind != "added" or not may_grow:
                    more = f" (and {len(names) - 1:,} more)" if len(names) > 1 else ""
                    raise self._sources_changed(f"{names[0]}{more} was {kind}")
        self._read(corpus)
        self.has_listed_sources = True

    def _look(self, pool: Pool | None) -> Corpus:
        found = list_corpus(self.context, self.state.corpus, pool)
        self.urls = {file.identity: file for file in found.inputs()}
        return found.without_urls()

    def with_urls(self, unit: Unit) -> Unit:
        """A unit that a task can be sent: any outside files among its inputs have their URLs."""
        return replace(unit, inputs=self._located(unit.inputs))

    def _located(self, inputs: Any) -> Any:
        match inputs:
            case Piece():
                return replace(inputs, files=self._located(inputs.files))
            case EarlierRows() if self.context.earlier:
                return replace(inputs, folder=self.context.earlier.folder)
            case (SourceFile(), *_):
                if not self.urls:
                    self._look(None)
                if gone := next((file for file in inputs if file not in self.urls), None):
                    raise self._sources_changed(f"{gone.source}: {gone.name} was changed")
                return tuple(self.urls[file] for file in inputs)
        return inputs

    def _sources_changed(self, change: str) -> PretokError:
        root = self.context.graph.root.name
        return PretokError(
            f"{change} after {root} listed the sources.\n"
            f"Run {root} and what follows it again: only what changed is read."
        )

    def begin_ready(self) -> None:
        """Start the workers on each stage whose inputs have `passed`, and do not wait.

        `make` must follow, for all the shards. Nothing is started if there are stores to reuse,
        since `make` looks in those first.
        """
        if not self.pool.workers or self.context.reuse or not self.has_listed_sources:
            return
        for name, stage in self.context.graph.stages.items():
            is_ready = self.passed.issuperset(self.context.graph.upstream(name))
            is_due = is_ready and name not in self.begun and not self.state[name].refusal
            if is_due and (missing := self.state.missing(name)):
                self.begun[name] = self._start(stage, missing)

    def make(self, name: str, shards: Sequence[int]) -> Counter[int]:
        """Make what these shards lack, and return how many units of each were made."""
        if refusal := self.state[name].refusal:
            raise PretokError(refusal)
        stage, made = self.context.graph.stages[name], Counter[int]()
        for _ in range(1 + len(stage.later_plans)):
            planned = self._count_units(name)
            self._take_units(stage, shards)
            # If reuse completed this pass, go round again to try reuse for the next pass too.
            if self._count_units(name) == planned:
                made += self._make_units(stage, shards)
        if missing := self.state.missing(name, shards):
            raise PretokError(
                f"{name}: a file of shard {missing[0]} was altered or removed during this run.\n"
                "The next run makes it afresh."
            )
        return made

    def _take_units(self, stage: Stage, shards: Sequence[int]) -> None:
        if not any(self.state[stage.name].shards[shard].lacking for shard in shards):
            return
        offers = find_offers(self.context, stage, self._lacking(stage.name, shards))
        if offered := self.state.scratch.paged(offers):
            take = partial(take_unit, self.context.store, stage.name)
            tasks = (partial(take, each) for each in offered)
            self.run(f"{stage.name} from other stores", tasks, len(offered))
            self._read(self.state.corpus, changed=stage.name)

    def _make_units(self, stage: Stage, shards: Sequence[int]) -> Counter[int]:
        name = stage.name
        if lacking := +Counter({s: self.state[name].shards[s].lacking for s in shards}):
            batch = self.begun.pop(name) if name in self.begun else self._start(stage, shards)
            try:
                made = self._finish(batch)
            except PretokError:
                self._read(self.state.corpus, changed=name)
                raise
            self._read(self.state.corpus, changed=name)
            for note in sorted({note for notes in made for note in notes}):
                self.pool.observer.note(note)
        return lacking

    def _start(self, stage: Stage, shards: Sequence[int]) -> Batch[set[str]]:
        perform = partial(_perform, stage, self.context.store, self.context.sizes)
        tasks = partial(self._tasks, stage.name, shards)
        in_order = (partial(perform, units) for units in _heaviest_first(tasks()))
        return self.pool.start(stage.name, in_order, sum(1 for _ in tasks()))

    def _tasks(self, name: str, shards: Sequence[int]) -> Iterator[tuple[int, Iterable[Planned]]]:
        """The weight and the units of each task that these shards need."""
        for shard in (self.state[name].shards[number] for number in shards):
            runs = groupby(shard.units if shard.lacking else (), lambda p: (p.is_done, p.unit.task))
            for (is_done, task), units in runs:
                if not is_done and task is None:
                    for each in units:
                        yield each.unit.weight, [each._replace(unit=self.with_urls(each.unit))]
                elif not is_done:
                    paged = self.state.scratch.paged(units)
                    yield sum(each.unit.weight for each in paged), paged

    def _count_units(self, name: str) -> int:
        return sum(len(shard.units) for shard in self.state[name].shards.values())

    def _lacking(self, name: str, shards: Sequence[int]) -> Iterator[Planned]:
        own = [self.state[name].shards[shard] for shard in shards]
        return (each for shard in own if shard.lacking for each in shard.units if not each.is_done)

    def run(self, label: str, tasks: Iterable[Task[R]], count: int | None = None) -> list[R]:
        return self._finish(self.pool.start(label, tasks, count))

    def _finish(self, batch: Batch[R]) -> list[R]:
        try:
            return batch.finish()
        except DamagedFileError as damage:
            # The file's size and time look normal, so delete it to make the next run rebuild it.
            self.context.store.remove([damage.path])
            self._read(self.state.corpus)
            raise

    def _read(self, corpus: Corpus | None, changed: str | None = None) -> None:
        """Read the stage that changed and those that depend on it, or else all of them."""
        self.lock_handle.require()
        known = {
            name: state
            for name, state in self.state.stages.items()
            if changed and changed not in (name, *self.context.graph.upstream(name))
        }
        self.state = complete(replace(self.state, corpus=corpus, stages=known), restamps=True)


def _heaviest_first(tasks: Iterator[tuple[int, R]]) -> Iterator[R]:
    while some := list(islice(tasks, _TASKS_SORTED)):
        yield from (task for _, task in sorted(some, key=lambda each: -each[0]))


def _perform(stage: Stage, store: Store, sizes: Sizes, units: Iterable[Planned]) -> set[str]:
    """Make a task's units and return their notes. The driver reads the rest from the store."""
    planned, notes = list(units), set[str]()
    first, inputs = planned[0].unit, [each.unit.inputs for each in planned]
    given: Iterable[object] = inputs
    if stage.share and first.task is not None:
        given = stage.share(first.settings, inputs, store, sizes)
    for (name, unit, _), own in zip(planned, given, strict=True):
        writer = UnitWriter(store, sizes, stage.name, name, stage.tables, stage.ledger)
        (unit.make or stage.make)(unit.settings, own, writer)
        notes.update(writer.save(finished=True).notes)
    return notes


@contextmanager
def open_session(context: Context, pool: Pool) -> Iterator[Session]:
    store, folder = context.store, context.folder
    claim_store(context)
    waiting = f"Another run is writing to {store.url}. Waiting for it to finish."
    with lock(store, partial(pool.observer.note, waiting)) as lock_handle:
        claim_store(context)  # again, since another run may have sealed a dataset meanwhile
        _sweep(store)
        if not store.is_intact(file := tokenizer_file(context.vocabulary)):
            store.write(file.path, context.reference().definition)
        if folder.read_if_present(dataset.CARD) is None:
            DurableStore(folder.url).write(dataset.CARD, dataset.PLACEHOLDER_CARD.encode())
        with closing(_scratch_for(context, pool)) as scratch:
            session = Session(
                pool.guarded(lock_handle.require), State(context, None, {}, scratch), lock_handle
            )
            session._read(pinned_corpus(context))
            try:
                yield session
            finally:
                for batch in session.begun.values():
                    batch.close()


def _scratch_for(context: Context, pool: Pool) -> Scratch:
    """Put scratch files in the store, unless it is remote and no other machine needs them."""
    store = context.store
    if isinstance(store, ReadOnlyStore) or not (store.is_local or pool.is_cluster):
        return Scratch(context.sizes)
    return Scratch(context.sizes, store.child(f"{SCRATCH}/{uuid.uuid4().hex}"))


def _sweep(store: Store) -> None:
    """Remove a killed run's scratch files and, on local disk, its half-written files."""
    if isinstance(store, ReadOnlyStore):
        return
    if not store.is_local:
        store.remove(store.listing(SCRATCH))
    else:
        shutil.rmtree(store.path(SCRATCH), ignore_errors=True)
        for folder in (STAGES, dataset.FOLDER):
            for path in Path(store.path(folder)).rglob(f".*{PARTIAL}"):
                path.unlink(missing_ok=True)


def claim_store(context: Context) -> None:
    """Mark the store as this recipe's, unless that would put anyone's files at risk."""
    store, name = context.store, context.recipe.name
    if (sealed := sealed_name(context.folder)) not in (None, name):
        raise RecipeError(
            f"{store.url} holds the dataset of the recipe {sealed}, which {name} would replace. "
            f"Nothing was changed.\nChoose another `--out`. To replace it on purpose, first move "
            f"or delete {context.folder.url}: the work in {STAGES} is then reused."
        )
    if store.read_if_present(STORE_MARKER) is not None:
        return
    if context.folder.read_if_present(dataset.MANIFEST) is None:
        for folder in (dataset.FOLDER, STAGES):
            if store.listing(folder) and store.read_if_present(STORE_MARKER) is None:
                raise RecipeError(
                    f"{store.url}/{folder} holds files that pretok did not write. "
                    "Choose another `--out`."
                )
    else:
        read_manifest(context.folder)
    DurableStore(store.url).write(STORE_MARKER, b"This folder is a pretok store.\n")
