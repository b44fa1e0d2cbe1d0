"""What is current, by the manifests. They are the truth, not Dagster's database.

A unit is current when a finished manifest has its fingerprint and every file it lists is intact.
A shard is current when its inputs are, and so is each of its units. It may have none.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pretok_assets.engine.context import Context
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.sources import Corpus
from pretok_assets.store.dataset import FOLDER
from pretok_assets.store.files import Store, StoredFile, is_unchanged
from pretok_assets.store.manifests import STAGES, Manifest, manifest_name
from pretok_assets.store.records import content_fingerprint, fingerprint, load_record


@dataclass(frozen=True)
class StageState:
    units: Mapping[int, dict[str, Unit]] = field(default_factory=dict)
    """By fingerprint, for each shard whose inputs are current."""
    done: Mapping[str, Manifest] = field(default_factory=dict)
    restamped: tuple[Manifest, ...] = ()
    """Those whose files had to be hashed again. Saving them spares the next reader that work."""
    refusal: str | None = None
    """Why the stage cannot be planned although its inputs are current."""

    @cached_property
    def current(self) -> dict[int, list[Manifest]]:
        return {
            shard: [self.done[name] for name in units]
            for shard, units in self.units.items()
            if units.keys() <= self.done.keys()
        }

    def manifests(self) -> list[Manifest]:
        """Those of the current shards, in shard order."""
        return [manifest for manifests in self.current.values() for manifest in manifests]

    def data_version(self) -> str:
        """A hash of what the current shards hold, however and whenever they were made."""
        return fingerprint(sorted(file.checksum for m in self.manifests() for file in m.files()))


@dataclass(frozen=True)
class State:
    """A store as it was when `read_state` looked at it."""

    context: Context
    corpus: Corpus | None
    stages: Mapping[str, StageState]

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
    """None if the recipe has come to name other files."""
    corpus = load_record(context.store, corpus_record(context), Corpus)
    is_of_recipe = corpus and corpus.settings == context.graph.root.settings(context.recipe)
    return corpus if is_of_recipe else None


def read_state(
    context: Context, corpus: Corpus | None, known: Mapping[str, StageState] | None = None
) -> State:
    """Plan each stage that is not known already, and look for its units. Nothing is written."""
    stages: dict[str, StageState] = {}
    for stage in context.graph:
        stages[stage.name] = (known or {}).get(stage.name) or (
            _read_stage(context, stage, corpus, stages) if corpus else StageState()
        )
    return State(context, corpus, stages)


def _read_stage(
    context: Context, stage: Stage, corpus: Corpus, earlier: Mapping[str, StageState]
) -> StageState:
    shards, by_shard = context.recipe.shards, stage.same_shard_inputs
    whole = [name for name in stage.inputs if name in earlier and name not in by_shard]
    if any(len(earlier[name].current) < shards for name in whole):
        return StageState()
    ready = [s for s in range(shards) if all(s in earlier[name].current for name in by_shard)]
    settings, planned = stage.settings(context.recipe, context.vocabulary), list[Unit]()
    shared = {name: earlier[name].manifests() for name in whole}
    for shard in ready if by_shard else [0]:
        manifests = shared | {name: earlier[name].current[shard] for name in by_shard}
        inputs = Inputs(corpus, manifests, shard, shards, context.sizes)
        if refusal := stage.refusal and stage.refusal(context.recipe, inputs):
            return StageState(refusal=refusal)
        planned += stage.plan(settings, inputs)

    is_listed = planned or stage.later_plans
    listing = context.store.listing(f"{STAGES}/{stage.name}") if is_listed else {}
    state = _with_units(context, stage, StageState({s: {} for s in ready}), planned, listing)
    for plan in stage.later_plans:
        if 0 in state.current:
            own = replace(inputs, manifests=shared | {stage.name: state.current[0]})
            state = _with_units(context, stage, state, list(plan(settings, own)), listing)
    return state


def _with_units(
    context: Context, stage: Stage, state: StageState, planned: list[Unit], listing: dict[str, Any]
) -> StageState:
    names = _fingerprints(context, stage, planned, listing)
    units = {shard: dict(own) for shard, own in state.units.items()}
    for name, unit in zip(names, planned, strict=True):
        units[unit.shard][name] = unit
    done, restamped = _load(context.store, stage, names, listing)
    return StageState(units, {**state.done, **done}, state.restamped + restamped)


def _fingerprints(
    context: Context, stage: Stage, units: list[Unit], listing: Mapping[str, Any]
) -> list[str]:
    """A unit that an earlier release made keeps the name that it got then."""
    common = stage.name, stage.version, context.sizes.geometry
    names = [content_fingerprint(common, unit.settings, unit.inputs) for unit in units]
    absent = [n for n, name in enumerate(names) if manifest_name(stage.name, name) not in listing]
    if listing and absent:
        former = context.graph.former(context, stage, [units[n] for n in absent])
        for number, name in zip(absent, former, strict=True):
            if name and manifest_name(stage.name, name) in listing:
                names[number] = name
    return names


def _load(
    store: Store, stage: Stage, fingerprints: list[str], listing: dict[str, dict[str, Any]]
) -> tuple[dict[str, Manifest], tuple[Manifest, ...]]:
    names = [name for each in fingerprints if (name := manifest_name(stage.name, each)) in listing]
    saved = store.each(lambda name: load_record(store, name, Manifest), names)
    finished = [manifest for manifest in saved if manifest and manifest.finished]
    if finished and stage.published:
        listing = listing | store.listing(f"{FOLDER}/data")
    verdicts = store.each(lambda manifest: intact(store, manifest.files(), listing), finished)
    done, restamped = {}, []
    for manifest in (manifest for manifest, whole in zip(finished, verdicts, strict=True) if whole):
        fresh = manifest.restamped({f.path: listing[f.path]["stamp"] for f in manifest.files()})
        done[manifest.fingerprint] = fresh
        restamped += [fresh] * (fresh != manifest)
    return done, tuple(restamped)


def intact(store: Store, files: Iterable[StoredFile], listing: dict[str, dict[str, Any]]) -> bool:
    """Only a file whose stamp has moved is read again."""
    return all(
        file.path in listing and (is_unchanged(file, listing[file.path]) or store.is_intact(file))
        for file in files
    )
