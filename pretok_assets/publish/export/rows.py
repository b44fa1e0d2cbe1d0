"""The final rows in `idx` order, from the very files that the gate checked. Memory: a row group."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from pretok_assets.engine.state import State
from pretok_assets.publish.export.format import ExportPlan, Part, count_files
from pretok_assets.store import dataset
from pretok_assets.store.ranges import RowRange


@dataclass(frozen=True)
class Rows(Part):
    data: RowRange
    provenance: RowRange


def plan_rows(state: State) -> ExportPlan[Rows]:
    """Files within a row of equal, whatever size the recipe gave the Parquet files."""
    manifest, parts = dataset.read_manifest(state.context.folder), []
    length, shards = manifest.row_length, state.context.recipe.shards
    for name, split in manifest.splits.items():
        buckets = state.context.sizes.geometry.buckets(split.rows * length, 0, length, shards)
        files = min(count_files(buckets, shards), split.rows)
        edges = (split.rows * number // files for number in range(files + 1))
        for number, span in enumerate(pairwise(edges)):
            ranges = (
                RowRange.of(split.files, range(*span)),
                RowRange.of(split.provenance, range(*span)),
            )
            parts.append(Rows(name, number, *ranges))
    return ExportPlan(
        parts, Counter({name: manifest.ledger.tokens[name] for name in manifest.splits})
    )
