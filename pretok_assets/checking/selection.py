"""The part of a store that a database sees."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from pretok_assets.engine.state import State
from pretok_assets.sources import Corpus
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import Ledger
from pretok_assets.store.manifests import Manifest, Table, runs_of
from pretok_assets.store.paged import Paged, Scratch
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import KEY_SPACE, Run
from pretok_assets.store.shards import Shard

TableOfShard = tuple[int, Table]


class SelectedShard(NamedTuple):
    stage: str
    number: int
    shard: Shard


@dataclass(frozen=True)
class StoredSummary:
    """A summary that tasks have made, as one run per task, and the key range that is selected."""

    folder: Store
    schema: pa.Schema
    runs: Paged[Run]
    start: int = 0
    stop: int = KEY_SPACE


@dataclass(frozen=True)
class Selection:
    shards: Iterable[SelectedShard] = ()
    totals: Mapping[str, Ledger] = field(default_factory=dict)
    """The total ledgers of input stages whose manifests are not in the selection."""
    corpora: Iterable[Corpus] = ()
    """The corpus, if it is selected. It is a list of one so that it can be paged."""
    share: float = 1.0
    """This selection's share of any budget for the whole build, such as text to encode twice."""
    parts: Mapping[str, Paged[TableOfShard]] = field(default_factory=dict)
    """For each kind of table that is divided among tasks, the tables that this task sees."""
    summaries: Mapping[str, StoredSummary] = field(default_factory=dict)

    def paged(self, scratch: Scratch) -> "Selection":
        """Page the lists, so that the selection pickles to a few bytes however large the store."""
        return replace(self, shards=scratch.paged(self.shards), corpora=scratch.paged(self.corpora))

    def fingerprint(self) -> str:
        return fingerprint(
            [(*selected[:2], selected.shard.fingerprint) for selected in self.shards], self.totals
        )

    def tables(self, kind: str | None = None) -> Iterator[TableOfShard]:
        """Yield the selected tables of one kind, or of every kind, each with its shard."""
        if kind and kind in self.parts:
            return iter(self.parts[kind])
        return (
            (number, table)
            for _, number, shard in self.shards
            for manifest in (shard.manifests if kind in (None, *shard.kinds) else ())
            for table in manifest.tables
            if kind in (None, table.kind)
        )

    def manifests(self, stage: str) -> Iterator[Manifest]:
        shards = (selected.shard for selected in self.shards if selected.stage == stage)
        return (manifest for shard in shards for manifest in shard.manifests)

    def runs(self, stage: str) -> Iterator[Run]:
        return runs_of(self.manifests(stage))


def select_all(state: State, stages: Iterable[str] | None = None) -> Selection:
    """The current shards of these stages, or of every stage."""
    names = stages or state.stages
    shards = [SelectedShard(name, *each) for name in names for each in state[name].current.items()]
    return Selection(shards, corpora=[state.corpus] if state.corpus else [])


def select_shards(state: State, name: str) -> Iterator[Selection]:
    """Yield a selection for each current shard of a stage that has data.

    It includes the same shard of each input that is read by shard, and the others' total ledgers.
    """
    stages = state.context.graph.stages
    by_shard, first = stages[name].same_shard_inputs, stages[name]
    whole = [each for each in stages[name].inputs if each in stages and each not in by_shard]
    totals = {each: state[each].manifests.ledger for each in whole}
    # Count the shards of the chain's first stage, which are all planned even if this one's are not.
    while first.same_shard_inputs:
        first = stages[first.same_shard_inputs[0]]
    share = 1 / max(1, sum(bool(shard.units) for shard in state[first.name].shards.values()))
    for number, shard in state[name].current.items():
        if shard.manifests:
            selected = [
                SelectedShard(each, number, state[each].current[number])
                for each in (name, *by_shard)
            ]
            yield Selection(selected, totals, share=share)
