"""The final rows in `idx` order, from the very files that the gate checked. Memory: a row group."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from pretok_assets.engine.state import State
from pretok_assets.publish.export.format import ExportPlan, Part, count_files, folders_of, split_in
from pretok_assets.recipe import Recipe
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.sealed import DatasetManifest, read_manifest

_SPAN_LENGTHS = "spans.list.element.length"


@dataclass(frozen=True)
class Rows(Part):
    idx: range
    data: RowReader
    span_lengths: RowReader


def plan_rows(state: State, columns: tuple[str, ...] = ()) -> ExportPlan[Rows]:
    """Plan files whose sizes differ by at most a row, whatever the size of the Parquet files."""
    recipe, manifest = state.context.recipe, read_manifest(state.context.folder)
    parts, tokens, length = [], Counter[str](), manifest.row_length
    for folder, rows, amount in _stretches(recipe, manifest):
        split, tokens[folder] = manifest.splits[split_in(folder)], amount
        buckets = state.context.sizes.geometry.buckets(len(rows) * length, 0, length, recipe.shards)
        files = min(count_files(buckets, recipe.shards), len(rows))
        data = RowReader(state.context.folder, split.files, columns)
        span_lengths = RowReader(state.context.folder, split.provenance, (_SPAN_LENGTHS,))
        edges = (len(rows) * number // files for number in range(files + 1))
        for number, own in enumerate(rows[i:j] for i, j in pairwise(edges)):
            parts.append(Rows(folder, number, own, data.only(own), span_lengths.only(own)))
    return ExportPlan(parts, tokens)


def _stretches(recipe: Recipe, manifest: DatasetManifest) -> Iterator[tuple[str, range, int]]:
    """Yield each folder with its range of `idx` and its number of tokens."""
    for folder, phase in zip_longest(folders_of(recipe).values(), manifest.phases):
        if phase:
            tokens = sum(source.tokens for source in phase.sources.values())
            yield folder, range(phase.first_idx, phase.first_idx + phase.rows), tokens
        elif folder in manifest.splits:
            yield folder, range(manifest.splits[folder].rows), manifest.ledger.tokens[folder]
