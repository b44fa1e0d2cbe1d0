"""A shard's manifests, with their totals. Only the totals are in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pretok_assets.store.ledger import Ledger
from pretok_assets.store.manifests import Manifest
from pretok_assets.store.paged import Paged
from pretok_assets.store.records import fingerprint


@dataclass(frozen=True)
class Shard:
    manifests: Paged[Manifest] | tuple[Manifest, ...]
    ledger: Ledger
    kinds: frozenset[str]
    """The kinds of table that the shard has."""
    records: int
    """The number of records in its runs."""
    size: int
    contents: int
    """The sum of its files' checksums."""
    fingerprint: str
    """A hash of everything about the shard that a check can see."""

    @classmethod
    def of(cls, manifests: Paged[Manifest] | tuple[Manifest, ...]) -> Self:
        ledger, kinds, seen = Ledger(), set[str](), ""
        records = size = contents = 0
        for manifest in manifests:
            files = manifest.files()
            ledger = Ledger.of(ledger.entries + manifest.ledger.entries)
            kinds.update(table.kind for table in manifest.tables)
            records += sum(run.records for run in manifest.runs)
            size += sum(file.size for file in files)
            contents += sum(int(file.checksum, 16) for file in files)
            checksums = [file.checksum for file in files]
            seen = fingerprint(seen, manifest.fingerprint, manifest.ledger, checksums)
        return cls(manifests, ledger, frozenset(kinds), records, size, contents, seen)


@dataclass(frozen=True)
class Manifests:
    """The manifests of several shards, one shard after the other."""

    shards: tuple[Shard, ...] = ()

    @classmethod
    def of(cls, shards: Iterable[Shard]) -> Self:
        return cls(tuple(shards))

    def __iter__(self) -> Iterator[Manifest]:
        return (manifest for shard in self.shards for manifest in shard.manifests)

    def __len__(self) -> int:
        return sum(len(shard.manifests) for shard in self.shards)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.of(entry for shard in self.shards for entry in shard.ledger.entries)
