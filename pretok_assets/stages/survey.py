"""Work out from the manifests what is current. They are the truth, not Dagster's database.

A unit is current when a finished manifest has its fingerprint and every file it lists is intact.
A shard is current when its inputs are, and so is each of its units. It may have none.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from pretok_assets.errors import PretokError
from pretok_assets.stages import (
    packed,
    raw_corpus,
    sampled_subset,
    shuffled_shards,
    tokenized,
    train_test_split,
)
from pretok_assets.stages.context import Context, Unit
from pretok_assets.stages.raw_corpus import Corpus
from pretok_assets.store import dataset
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.manifests import STAGES, Manifest, manifest_name
from pretok_assets.store.records import load_record, save_record

SHARDED = ("sampled_subset", "tokenized", "packed", "shuffled_shards", "train_test_split")
READS_ALL_SHARDS: dict[str, Callable[[Context, list[Manifest]], list[Unit]]] = {
    "packed": packed.plan,
    "shuffled_shards": shuffled_shards.plan,
    "train_test_split": train_test_split.plan,
}


def before(stage: str) -> tuple[str, ...]:
    return SHARDED[: SHARDED.index(stage)] if stage in SHARDED else SHARDED


@dataclass(frozen=True)
class StageState:
    units: dict[int, list[Unit]] = field(default_factory=dict)
    """For each shard whose inputs are current."""
    done: dict[str, Manifest] = field(default_factory=dict)
    refusal: str | None = None
    """Why the stage cannot be planned although its inputs are current."""

    @property
    def current(self) -> dict[int, list[Manifest]]:
        return {
            shard: [self.done[unit.fingerprint] for unit in units]
            for shard, units in self.units.items()
            if all(unit.fingerprint in self.done for unit in units)
        }

    def manifests(self) -> list[Manifest]:
        """Those of the current shards, in shard order."""
        return [manifest for manifests in self.current.values() for manifest in manifests]


class Survey:
    """Looks at each stage once, and again after `forget`."""

    def __init__(self, context: Context, *, may_write: bool, corpus: Corpus | None = None) -> None:
        self._context, self._may_write = context, may_write
        self._states: dict[str, StageState] = {}
        self.corpus = corpus or raw_corpus.load(context)

    def __getitem__(self, stage: str) -> StageState:
        if stage not in self._states:
            self._states[stage] = self._look(stage)
        return self._states[stage]

    def forget(self, stage: str = SHARDED[0]) -> None:
        """Drop what is known of this stage and of those after it."""
        self._states = {name: s for name, s in self._states.items() if name in before(stage)}

    def missing(self, stage: str, shards: Iterable[int] | None = None) -> list[int]:
        wanted = range(self._context.recipe.shards) if shards is None else shards
        return sorted(set(wanted) - set(self[stage].current))

    def _look(self, stage: str) -> StageState:
        try:
            ready, planned = self._plan(stage)
        except PretokError as error:
            return StageState(refusal=str(error))
        units: dict[int, list[Unit]] = {shard: [] for shard in ready}
        for unit in planned:
            units[unit.shard].append(unit)
        return StageState(units, self._load(stage, planned) if planned else {})

    def _plan(self, stage: str) -> tuple[Iterable[int], list[Unit]]:
        context, every = self._context, range(self._context.recipe.shards)
        if self.corpus is None:
            return [], []
        if stage == "sampled_subset":
            return every, sampled_subset.plan(context, self.corpus)
        upstream = self[before(stage)[-1]]
        if stage == "tokenized":
            ready = upstream.current
            return ready, [u for s in ready for u in tokenized.plan(context, s, ready[s])]
        if len(upstream.current) < len(every):
            return [], []
        return every, READS_ALL_SHARDS[stage](context, upstream.manifests())

    def _load(self, stage: str, units: list[Unit]) -> dict[str, Manifest]:
        store = self._context.store
        listing = store.listing(f"{STAGES}/{stage}")
        if stage == "train_test_split":
            listing |= store.listing(f"{dataset.FOLDER}/data")

        def load(name: str) -> Manifest | None:
            manifest = load_record(store, name, Manifest)
            if not (manifest and manifest.finished and intact(store, manifest.files(), listing)):
                return None
            fresh = manifest.restamped({f.path: listing[f.path]["stamp"] for f in manifest.files()})
            if self._may_write and fresh != manifest:
                save_record(store, name, fresh)
            return fresh

        names = (manifest_name(stage, unit.fingerprint) for unit in units)
        found = store.each(load, [name for name in names if name in listing])
        return {manifest.fingerprint: manifest for manifest in found if manifest}


def intact(store: Store, files: Iterable[StoredFile], listing: dict[str, dict[str, Any]]) -> bool:
    """Only a file whose stamp has moved is read again."""
    return all(
        file.path in listing
        and (listing[file.path]["stamp"] == file.stamp or store.is_intact(file))
        for file in files
    )
