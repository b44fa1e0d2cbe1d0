"""Work out what is current from the manifests, never from Dagster's database.

A unit is current when a finished manifest has its fingerprint and every file it lists is intact. A
shard is current when its inputs and all of its units are. A shard may have no units. Units and
manifests are read a few at a time, so memory grows only with the number of shards.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Pool
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.sources import Corpus
from pretok_assets.store.dataset import FOLDER
from pretok_assets.store.manifests import STAGES, Manifest, manifest_name
from pretok_assets.store.paged import Paged, PagedWriter, Scratch
from pretok_assets.store.records import content_fingerprint, fingerprint, load_record, save_record
from pretok_assets.store.shards import Manifests, Shard
from pretok_assets.store.stamps import Stamps


class Planned(NamedTuple):
    fingerprint: str
    unit: Unit
    is_done: bool


_Found = tuple[Planned, Manifest | None]


@dataclass(frozen=True)
class ShardState:
    units: Paged[Planned]
    done: Shard

    @property
    def lacking(self) -> int:
        return len(self.units) - len(self.done.manifests)


@dataclass(frozen=True)
class StageState:
    shards: Mapping[int, ShardState] = field(default_factory=dict)
    """The shards whose inputs are current."""
    refusal: str | None = None
    """Why the stage cannot be planned although its inputs are current."""

    @cached_property
    def current(self) -> dict[int, Shard]:
        return {number: shard.done for number, shard in self.shards.items() if not shard.lacking}

    @cached_property
    def manifests(self) -> Manifests:
        """The manifests of the current shards, in shard order."""
        return Manifests.of(self.current.values())

    def units(self) -> Iterator[Planned]:
        return (planned for shard in self.shards.values() for planned in shard.units)

    def made(self) -> Iterator[tuple[Unit, Manifest]]:
        units = (planned.unit for planned in self.units() if planned.is_done)
        return zip(units, Manifests.of(shard.done for shard in self.shards.values()), strict=True)

    def data_version(self) -> str:
        """A hash of what the current shards hold, however and whenever they were made."""
        return fingerprint(sum(shard.contents for shard in self.current.values()))


@dataclass(frozen=True)
class State:
    """A store as it was when `read_state` looked at it."""

    context: Context
    corpus: Corpus | None
    stages: Mapping[str, StageState]
    scratch: Scratch

    def __getitem__(self, stage: str) -> StageState:
        return self.stages[stage]

    def missing(self, stage: str, shards: Iterable[int] | None = None) -> list[int]:
        wanted = range(self.context.recipe.shards) if shards is None else shards
        return sorted(set(wanted) - self[stage].current.keys())

    def first_missing(self) -> str | None:
        return next(filter(self.missing, self.stages), None)


def corpus_record(context: Context) -> str:
    return f"{STAGES}/{context.graph.root.name}/corpus.json"


def pinned_corpus(context: Context) -> Corpus | None:
    """Load the pinned corpus, or None if there is none or the recipe now names other files."""
    corpus = load_record(context.store, corpus_record(context), Corpus)
    is_of_recipe = corpus and corpus.settings == context.graph.root.settings(context.recipe)
    return corpus if is_of_recipe else None


def list_corpus(context: Context, pinned: Corpus | None, pool: Pool | None = None) -> Corpus:
    stores = context.store, *context.reuse
    stored = (load_record(store, corpus_record(context), Corpus) for store in stores)
    look = context.graph.root.look
    return look(context.recipe, context.sizes, pinned, filter(None, stored), pool)


def read_state(context: Context, corpus: Corpus | None) -> State:
    """Read what is current, without writing to the store."""
    return complete(State(context, corpus, {}, Scratch(context.sizes)), restamps=False)


def complete(state: State, *, restamps: bool) -> State:
    """Plan each stage that the state lacks, and look for its units in the store.

    A file whose stamp has changed is hashed again. With `restamps` its manifest is then saved with
    the new stamp, to spare the next reader that work.
    """
    known, stages = state.stages, dict[str, StageState]()
    state = replace(state, stages=stages)
    for stage in state.context.graph:
        stages[stage.name] = known.get(stage.name) or _read_stage(state, stage, restamps)
    return state


def _read_stage(state: State, stage: Stage, restamps: bool) -> StageState:
    context, by_shard = state.context, stage.same_shard_inputs
    shards = range(context.recipe.shards)
    whole = [name for name in stage.inputs if name in state.stages and name not in by_shard]
    if (corpus := state.corpus) is None or any(map(state.missing, whole)):
        return StageState()
    ready = [s for s in shards if all(s in state[name].current for name in by_shard)]
    # Add the stages further upstream, since a stage may read tokens that its input only points to.
    whole += [further for name in whole for further in context.graph.upstream(name)]
    shared, each_inputs = {name: state[name].manifests for name in whole}, []
    for shard in ready if by_shard else [0]:
        own = {name: Manifests.of([state[name].current[shard]]) for name in by_shard}
        each_inputs.append(
            Inputs(corpus, shared | own, shard, len(shards), state.scratch, context.earlier)
        )
        if refusal := stage.refusal and stage.refusal(context.recipe, each_inputs[-1]):
            return StageState(refusal=refusal)

    settings = stage.settings(context.recipe, context.vocabulary)
    finder = _Finder(context, stage, restamps)
    planned = (unit for inputs in each_inputs for unit in stage.plan(settings, inputs))
    found = _by_shard(finder.find(planned), ready, state.scratch)
    for plan in stage.later_plans:
        if not (first := found[0]).lacking:
            inputs = replace(
                each_inputs[0], manifests=shared | {stage.name: Manifests((first.done,))}
            )
            earlier = zip(first.units, first.done.manifests, strict=True)
            later = finder.find(plan(settings, inputs))
            found = _by_shard(chain(earlier, later), ready, state.scratch)
    return StageState(found)


def _by_shard(found: Iterable[_Found], ready: list[int], scratch: Scratch) -> dict[int, ShardState]:
    shards = dict.fromkeys(ready, ShardState(scratch.paged([]), Shard.of(())))
    for number, own in groupby(found, lambda each: each[0].unit.shard):
        if len(shards[number].units):
            raise ValueError(f"a plan came back to shard {number}, after units of another")
        units, manifests = PagedWriter[Planned](scratch), PagedWriter[Manifest](scratch)
        for planned, manifest in own:
            units.add(planned)
            if manifest:
                manifests.add(manifest)
        shards[number] = ShardState(units.finish(), Shard.of(manifests.finish()))
    return shards


@dataclass
class _Finder:
    """Finds a stage's units in the store. It lists the store at most once, on first need."""

    context: Context
    stage: Stage
    restamps: bool

    @cached_property
    def _stamps(self) -> Stamps:
        published = [f"{FOLDER}/data"] * bool(self.stage.published)
        return Stamps(self.context.store, f"{STAGES}/{self.stage.name}", *published)

    def find(self, units: Iterable[Unit]) -> Iterator[_Found]:
        def load(named: tuple[str, Unit]) -> _Found:
            manifest = self._current(named[0])
            return Planned(*named, manifest is not None), manifest

        return self.context.store.each(load, ((self._name(unit), unit) for unit in units))

    def _name(self, unit: Unit) -> str:
        common = self.stage.name, self.stage.version, self.context.sizes.geometry
        return content_fingerprint(common, unit.settings, unit.inputs)

    def _current(self, name: str) -> Manifest | None:
        store, stamps = self.context.store, self._stamps
        path = manifest_name(self.stage.name, name)
        manifest = load_record(store, path, Manifest) if path in stamps else None
        if not (manifest and manifest.finished):
            return None
        if not (moved := [file for file in manifest.files() if not stamps.is_unchanged(file)]):
            return manifest
        try:
            fresh = manifest.restamped({file.path: store.stamp(file.path) for file in moved})
        except FileNotFoundError:
            return None
        if not all(map(store.is_intact, moved)):
            return None
        if self.restamps:
            save_record(store, path, fresh)
        return fresh
