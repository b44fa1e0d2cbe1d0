"""The part of a store that a database sees."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

from pretok_assets.sources import SourceFile
from pretok_assets.store.ledger import Ledger
from pretok_assets.store.manifests import Manifest, Table, total
from pretok_assets.store.runs import Run


@dataclass(frozen=True)
class Scope:
    manifests: Mapping[str, Mapping[int, list[Manifest]]]
    """By stage and shard."""
    totals: Mapping[str, Ledger] | None = None
    """Whole ledgers of stages whose manifests are out of sight."""
    files: tuple[SourceFile, ...] = ()
    share: float = 1.0
    """This scope's part of whatever a build allows in all, such as text to encode twice."""
    only: Set[str] | None = None
    """What is left, if it was narrowed."""

    def narrowed(self, names: Set[str]) -> "Scope":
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
        return replace(self, manifests=manifests, only=names)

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
            raise LookupError(f"{name} was left out of this scope")
