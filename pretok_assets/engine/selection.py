"""The part of a store that a database sees."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace

from pretok_assets.engine.state import State
from pretok_assets.sources import Corpus
from pretok_assets.store.ledger import Ledger
from pretok_assets.store.manifests import Manifest, Table, total
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import Run


@dataclass(frozen=True)
class Selection:
    manifests: Mapping[str, Mapping[int, list[Manifest]]]
    """By stage and shard."""
    totals: Mapping[str, Ledger] | None = None
    """Whole ledgers of stages whose manifests are out of sight."""
    corpus: Corpus | None = None
    share: float = 1.0
    """Its part of whatever a build allows in all, such as text to encode twice."""
    only: Set[str] | None = None
    """What is left, if it was narrowed."""

    def narrowed(self, names: Set[str]) -> "Selection":
        """The ledgers, these kinds of table and these stages' runs: little enough for a worker,
        where a large corpus has hundreds of thousands of files."""

        def merged(stage: str, manifests: list[Manifest]) -> Manifest:
            runs = tuple(run for m in manifests for run in m.runs) if stage in names else ()
            tables = tuple(table for m in manifests for table in m.tables if table.kind in names)
            return Manifest("", runs, tables, total(manifests))

        manifests = {
            stage: {shard: [merged(stage, found)] for shard, found in shards.items()}
            for stage, shards in self.manifests.items()
        }
        corpus = self.corpus if "corpus" in names else None
        return replace(self, manifests=manifests, corpus=corpus, only=names)

    def fingerprint(self) -> str:
        data = [
            (stage, shard, m.fingerprint, m.ledger, [file.checksum for file in m.files()])
            for stage, shards in self.manifests.items()
            for shard, manifests in shards.items()
            for m in manifests
        ]
        return fingerprint(data, self.totals)

    def all_tables(self) -> Iterator[tuple[int, Table]]:
        for shards in self.manifests.values():
            for shard, manifests in shards.items():
                yield from ((shard, table) for manifest in manifests for table in manifest.tables)

    def tables(self, kind: str) -> list[tuple[int, Table]]:
        self._require(kind)
        return [(shard, table) for shard, table in self.all_tables() if table.kind == kind]

    def runs(self, stage: str) -> list[Run]:
        self._require(stage)
        shards = self.manifests.get(stage, {}).values()
        return [run for manifests in shards for manifest in manifests for run in manifest.runs]

    def _require(self, name: str) -> None:
        """It would otherwise look empty, and a check of nothing passes."""
        if self.only is not None and name not in self.only:
            raise LookupError(f"{name} was left out of this selection")


def select_all(state: State, stages: Iterable[str] | None = None) -> Selection:
    """The current shards of these stages, or of every stage."""
    manifests = {name: state[name].current for name in stages or state.stages}
    return Selection(manifests, corpus=state.corpus)


def select_shards(state: State, name: str) -> Iterator[Selection]:
    """Each current shard that has data, with that shard of its inputs or else their ledgers."""
    stages = state.context.graph.stages
    by_shard, first = stages[name].same_shard_inputs, stages[name]
    whole = [each for each in stages[name].inputs if each in stages and each not in by_shard]
    totals = {each: total(state[each].manifests()) for each in whole}
    while first.same_shard_inputs:  # its shards are all planned, even while this stage's are not
        first = stages[first.same_shard_inputs[0]]
    share = 1 / max(1, sum(map(bool, state[first.name].units.values())))
    for shard, manifests in state[name].current.items():
        if manifests:
            seen = {each: {shard: state[each].current[shard]} for each in (name, *by_shard)}
            yield Selection(seen, totals, share=share)
