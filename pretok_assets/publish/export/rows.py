"""The final rows in `idx` order, from the very files that the gate checked. Memory: a row group."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.publish.export.format import Part, Plan, count_files
from pretok_assets.stages.context import Context
from pretok_assets.stages.session import Session
from pretok_assets.store import dataset


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of some Parquet files, counted from the top of the first."""

    paths: Sequence[str]
    start: int
    stop: int

    @classmethod
    def of(cls, files: Sequence[dataset.RowFile], start: int, stop: int) -> Self:
        paths, passed, first = [], 0, 0
        for file in files:
            if first + file.rows <= start:
                passed += file.rows
            elif first < stop:
                paths.append(file.path)
            first += file.rows
        return cls(paths, start - passed, stop - passed)

    def read(self, context: Context, columns: list[str]) -> Iterator[pa.RecordBatch]:
        folder, first = context.store.child(dataset.FOLDER), 0
        for path in self.paths:
            with folder.open(path) as file:
                parquet = pq.ParquetFile(file, pre_buffer=False)
                for group in range(parquet.num_row_groups):
                    rows = parquet.metadata.row_group(group).num_rows
                    if self.start < first + rows and first < self.stop:
                        table = parquet.read_row_group(group, columns, use_threads=False)
                        wanted = table[max(self.start - first, 0) : self.stop - first]
                        yield from wanted.to_batches()
                    first += rows


@dataclass(frozen=True)
class Rows(Part):
    data: RowRange
    provenance: RowRange


def plan_rows(session: Session) -> Plan[Rows]:
    """Files within a row of equal, whatever size the recipe gave the Parquet files."""
    manifest, parts = dataset.read_manifest(session.folder), []
    length, shards = manifest.row_length, session.context.recipe.shards
    for name, split in manifest.splits.items():
        buckets = session.context.sizes.geometry.buckets(split.rows * length, 0, length, shards)
        files = min(count_files(buckets, shards), split.rows)
        edges = (split.rows * number // files for number in range(files + 1))
        for number, span in enumerate(pairwise(edges)):
            ranges = RowRange.of(split.files, *span), RowRange.of(split.provenance, *span)
            parts.append(Rows(name, number, *ranges))
    return Plan(parts, Counter({name: manifest.ledger.tokens[name] for name in manifest.splits}))
