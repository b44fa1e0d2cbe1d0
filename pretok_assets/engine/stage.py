"""What a stage declares, and the graph that a list of them makes.

A task is given a unit's settings and inputs and nothing else of the recipe, and those two are
what the unit's fingerprint hashes. So a setting that can change the data cannot be left out of it.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from pretok_assets.engine.check import Check
from pretok_assets.engine.earlier import Earlier
from pretok_assets.engine.pool import Pool
from pretok_assets.recipe import Recipe
from pretok_assets.sources import Corpus
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import Manifest, UnitWriter
from pretok_assets.store.paged import Scratch
from pretok_assets.store.shards import Manifests
from pretok_assets.store.sizes import Sizes
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Unit:
    """What is made and reused as a whole, under one manifest."""

    shard: int
    settings: Any
    """The stage's settings, or the part of them that concerns this unit."""
    inputs: Any
    weight: int = 0
    """The unit's size, in any measure that its stage uses throughout. The heaviest go first."""
    task: int | None = None
    """Neighbouring units that have the same number are made by one task, as the stage's `share`
    arranges."""
    make: Callable[[Any, Any, UnitWriter], None] | None = None
    """Writes the unit, if the stage's own `make` does not."""
    by_products: tuple[str, ...] = ()
    """The fingerprints of what `make` keeps beside the unit, for other units to start from."""


@dataclass(frozen=True)
class Inputs:
    """What a stage plans its units from."""

    corpus: Corpus
    manifests: Mapping[str, Manifests]
    """The manifests of each input, and of every stage upstream of an `all shards` input."""
    shard: int
    """The shard to plan, for a stage with a `same shard` input. Other stages plan all shards."""
    shards: int
    scratch: Scratch
    """The place for any list that grows with the corpus."""
    earlier: Earlier | None = None


def in_shard_order(*plans: Iterable[Unit]) -> Iterator[Unit]:
    """Merge plans that are each in shard order."""
    return heapq.merge(*plans, key=lambda unit: unit.shard)


class Made(NamedTuple):
    """What a stage's records are read from."""

    recipe: Recipe
    vocabulary: Vocabulary
    store: Store
    sizes: Sizes
    manifests: Callable[[str], Iterator[Manifest]]
    """Yields the manifests of a stage, given its name."""


class Volume(NamedTuple):
    """The estimated bytes of one copy of the corpus, in each of its forms."""

    text: float
    documents: float
    rows: float


@dataclass(frozen=True, kw_only=True)
class Declaration:
    name: str
    description: str
    columns: Callable[[Recipe, Any], pa.Schema]
    """Gives the schema of the asset's records, from the recipe and the type of a token id."""
    meanings: Mapping[str, str] = field(default_factory=dict)
    """Descriptions of the columns that no earlier stage has."""
    views: Mapping[str, str] = field(default_factory=dict)
    """The SQL of each view, by name. A name that starts with `_` is only for checks."""


@dataclass(frozen=True, kw_only=True)
class Root(Declaration):
    """The first asset, which lists the sources and has no shards."""

    settings: Callable[[Recipe], str]
    """A fingerprint of the keys that decide which files the corpus has."""
    look: Callable[[Recipe, Sizes, Corpus | None, Iterable[Corpus], Pool | None], Corpus]
    """Lists the corpus as it is now, given the one that was last pinned and those of any recipe
    that are in the stores."""


@dataclass(frozen=True, kw_only=True)
class Stage(Declaration):
    version: int
    """Raise this when a change to the code gives other files for the same settings and inputs."""
    inputs: Mapping[str, Literal["same shard", "all shards"]]
    settings: Callable[[Recipe, Vocabulary], Any]
    """Gives the stage's settings as a frozen dataclass, or as one for each source."""
    plan: Callable[[Any, Inputs], Iterable[Unit]]
    """Yields the stage's units in shard order."""
    later_plans: tuple[Callable[[Any, Inputs], Iterable[Unit]], ...] = ()
    """The plans of further passes. Each runs once the earlier passes are made, and finds their
    manifests under the stage's own name. All the units of such a stage belong to shard 0."""
    make: Callable[[Any, Any, UnitWriter], None]
    """Writes one unit, given its settings and its inputs."""
    share: Callable[[Any, Sequence[Any], Store, Sizes], Iterable[Any]] | None = None
    """Takes the settings and inputs of the units of one `task`, and yields what `make` gets in
    place of each one's inputs. That lets them share a read."""
    checks: Callable[[Recipe], Iterable[Check]] | None = None
    later_checks: Mapping[str, Callable[[Recipe], Iterable[Check]]] = field(default_factory=dict)
    """Checks of this stage's effect, by the later stage whose data they examine."""
    tables: Mapping[str, pa.Schema] = field(default_factory=dict)
    """The kinds of table that it writes. Checks find each as the view `_<kind>`."""
    published: str | None = None
    """The kind of file that holds its records, if they go to the dataset folder and not to runs."""
    records: Callable[[Made], Iterator[pa.RecordBatch]] | None = None
    """Gives its records, if they lie in another stage's files."""
    ledger: tuple[LedgerItem, ...] = ()
    drops: LedgerItem | None = None
    """The reason in the drop lists that it writes. The stage that applies them counts it."""
    stores: str | None = None
    """The field of `Volume` that estimates the stage's size on disk."""
    refusal: Callable[[Recipe, Inputs], str | None] | None = None
    """Says why the stage cannot be planned. It changes no data, so it may read the whole recipe."""
    is_wanted: Callable[[Recipe], bool] | None = None
    """Says whether a recipe has this stage. By default every recipe does."""
    completed: Callable[["Stage", Sequence["Stage"]], "Stage"] | None = None
    """Completes the declaration, given the stages above it in the graph."""

    @property
    def same_shard_inputs(self) -> list[str]:
        return [name for name, shards in self.inputs.items() if shards == "same shard"]


@dataclass(frozen=True)
class Graph:
    root: Root
    stages: Mapping[str, Stage]
    """The stages by name, each after the stages that it reads."""

    @classmethod
    def of(cls, recipe: Recipe, root: Root, stages: Iterable[Stage]) -> "Graph":
        """Build a recipe's graph from the stages that it wants."""
        wanted: dict[str, Stage] = {}
        for stage in (each for each in stages if not each.is_wanted or each.is_wanted(recipe)):
            if stage.completed:
                stage = stage.completed(stage, list(wanted.values()))
            if unknown := stage.inputs.keys() - {root.name, *wanted}:
                raise ValueError(f"{stage.name} reads {min(unknown)}, which is not listed above it")
            wanted[stage.name] = stage
        return cls(root, wanted)

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages.values())

    @property
    def last(self) -> Stage:
        """The stage whose files are published."""
        return next(stage for stage in self if stage.published)

    @property
    def views(self) -> dict[str, str]:
        return {name: sql for each in (self.root, *self) for name, sql in each.views.items()}

    def checks_of(self, name: str, recipe: Recipe) -> list[Check]:
        makers = [self.stages[name].checks, *(each.later_checks.get(name) for each in self)]
        return [replace(check, asset=name) for make in makers if make for check in make(recipe)]

    def upstream(self, name: str) -> list[str]:
        """The stages that an asset depends on, in order. The dataset depends on all."""
        if name not in self.stages:
            return list(self.stages)
        read = [each for each in self.stages[name].inputs if each in self.stages]
        found = {*read, *(further for each in read for further in self.upstream(each))}
        return [stage for stage in self.stages if stage in found]
