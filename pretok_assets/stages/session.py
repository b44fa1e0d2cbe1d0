"""One run's hold on a store: the lock, the workers, and the survey of what is current."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pretok_assets import sources
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.markers import STORE_MARKER
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import locate
from pretok_assets.stages import raw_corpus
from pretok_assets.stages.context import Context, Notes, Unit, perform
from pretok_assets.stages.pool import Observer, Pool, R, Silent, Task, open_pool
from pretok_assets.stages.survey import Survey
from pretok_assets.store import dataset
from pretok_assets.store.files import PARTIAL, SCRATCH, DamagedFileError, Store
from pretok_assets.store.lock import lock
from pretok_assets.store.manifests import STAGES
from pretok_assets.store.sizes import Sizes
from pretok_assets.tokenizer.reference import Reference
from pretok_assets.tokenizer.resolve import resolve_tokenizer


@dataclass(frozen=True)
class Placement:
    """Where and how fast a recipe runs. None of it can change the dataset."""

    out: str | os.PathLike[str] | None = None
    workers: int | None = None
    cluster: str | None = None
    sizes: Sizes = field(default_factory=Sizes)

    def store(self, recipe: Recipe) -> Store:
        return Store.at(self.out or locate(recipe, f"builds/{recipe.name}"))


@dataclass
class Session:
    context: Context
    pool: Pool
    survey: Survey
    listing: sources.Listing | None = None
    """The sources, if they were listed just before this session began."""
    _begun: dict[str, tuple[list[Unit], Sequence[Task[Notes]]]] = field(default_factory=dict)

    @property
    def folder(self) -> Store:
        return self.context.store.child(dataset.FOLDER)

    def pin_corpus(self) -> raw_corpus.Corpus:
        listing, self.listing = self.listing or sources.list_sources(self.context.recipe), None
        self.survey.corpus = corpus = raw_corpus.pin(self.context, listing, self.pool)
        self.survey.forget()
        for warning in listing.warnings():
            self.pool.observer.note(warning)
        return corpus

    def begin(self, stage: str) -> None:
        """Set the workers on all that a stage lacks, ahead of the `make` that will wait for it."""
        if not self.survey[stage].refusal:
            self._begun[stage] = self._start(stage, range(self.context.recipe.shards))

    def make(self, stage: str, shards: Sequence[int]) -> set[int]:
        """Make what these shards lack, and return those that had work to do."""
        begun = self._begun.pop(stage, None)
        units, tasks = begun or self._start(stage, shards)
        if units:
            self.survey.forget(stage)
            made = self.run(stage, tasks)
            for note in sorted({note for notes in made for note in notes}):
                self.pool.observer.note(note)
        return {unit.shard for unit in units}

    def run(self, label: str, tasks: Sequence[Task[R]]) -> list[R]:
        try:
            return self.pool.run(label, tasks)
        except DamagedFileError as damage:
            # Its stamp did not give it away, so the next survey must find it gone.
            self.context.store.remove([damage.path])
            raise

    def _start(self, stage: str, shards: Sequence[int]) -> tuple[list[Unit], Sequence[Task[Notes]]]:
        state = self.survey[stage]
        if state.refusal:
            raise PretokError(state.refusal)
        units = [
            u for shard in shards for u in state.units[shard] if u.fingerprint not in state.done
        ]
        units.sort(key=lambda unit: -unit.weight)
        return units, self.pool.begin([partial(perform, self.context, stage, u) for u in units])


def prepare(recipe: Recipe, placement: Placement) -> tuple[Context, Reference]:
    """The context and the tokenizer. Nothing is written."""
    vocabulary, reference = resolve_tokenizer(recipe)
    return Context(recipe, placement.store(recipe), vocabulary, placement.sizes), reference


def inspect_store(recipe: Recipe, placement: Placement) -> Session:
    """A session that only reads, and so waits for no one."""
    context, _ = prepare(recipe, placement)
    return Session(context, Pool(None, Silent()), Survey(context, may_write=False))


@contextmanager
def open_session(
    recipe: Recipe,
    placement: Placement,
    observer: Observer,
    listing: sources.Listing | None = None,
) -> Iterator[Session]:
    context, reference = prepare(recipe, placement)
    store = context.store

    def on_wait() -> None:
        nonlocal listing
        listing = None
        observer.note(f"Another run is writing to {store.url}. Waiting for it to finish.")

    with open_pool(placement.workers, placement.cluster, observer) as pool:
        _claim(store)
        with lock(store, on_wait):
            _sweep(store)
            if not store.is_intact(context.tokenizer_file):
                store.write(context.tokenizer_file.path, reference.definition)
            if store.child(dataset.FOLDER).read_if_present(dataset.CARD) is None:
                store.child(dataset.FOLDER).write(dataset.CARD, dataset.PLACEHOLDER_CARD.encode())
            yield Session(context, pool, Survey(context, may_write=True), listing)


def _sweep(store: Store) -> None:
    """Remove what a killed run left half written. Only local disk has any."""
    if store.is_local:
        shutil.rmtree(store.path(SCRATCH), ignore_errors=True)
        for folder in (STAGES, dataset.FOLDER):
            for path in Path(store.path(folder)).rglob(f".*{PARTIAL}"):
                path.unlink(missing_ok=True)


def _claim(store: Store) -> None:
    """Mark the store as pretok's, unless that would put someone's own files at risk."""
    if store.read_if_present(STORE_MARKER) is not None:
        return
    if store.read_if_present(f"{dataset.FOLDER}/{dataset.MANIFEST}") is None:
        for folder in (dataset.FOLDER, STAGES):
            if store.listing(folder) and store.read_if_present(STORE_MARKER) is None:
                raise RecipeError(
                    f"{store.url}/{folder} holds files that pretok did not write. "
                    "Choose another `--out`."
                )
    else:
        dataset.read_manifest(store.child(dataset.FOLDER))
    store.write(STORE_MARKER, b"This folder is a pretok store.\n")
