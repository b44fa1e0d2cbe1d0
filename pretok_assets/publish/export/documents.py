"""Whole documents in shuffled order, after dedup and repeats, for trainers that pack.

They are read as `packed` reads them, so the order is the same. A document is cut only at the end of
a phase, or by `truncate` in a mix.
Memory: one bucket.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import pyarrow as pa

from pretok_assets.engine.context import Context
from pretok_assets.engine.state import State
from pretok_assets.pack.buckets import Buckets
from pretok_assets.pack.parts import PartGroup
from pretok_assets.publish.export.format import ExportPlan, Part, count_files, folders_of


@dataclass(frozen=True)
class Documents(Part):
    groups: Sequence[PartGroup]

    def read(self, context: Context) -> Iterator[pa.RecordBatch] | None:
        """The documents in batches, or None if there are none: no trainer maps an empty file."""
        batches = self._batches(context)
        first = next(batches, None)
        return None if first is None else chain([first], batches)

    def _batches(self, context: Context) -> Iterator[pa.RecordBatch]:
        for group in self.groups:
            for table in group.read(context.store, context.vocabulary.dtype, context.sizes):
                yield from table.batches(context.sizes.batch_tokens)
                del table  # free this bucket before the next one is read


def plan_documents(state: State, file_tokens: int | None = None) -> ExportPlan[Documents]:
    """Plan the files. With `file_tokens`, use the fewest that stay at about that size or below."""
    recipe = state.context.recipe
    ledger, folders, tokens = state["packed"].manifests.ledger, folders_of(recipe), Counter[str]()
    for side, folder in folders.items():
        counted = ledger.items("tokens", side=side)
        tokens[folder] = counted["packed"] + counted["tail"] + counted["truncated"]

    groups: dict[str, dict[int, list[PartGroup]]] = defaultdict(lambda: defaultdict(list))
    for _, unit, _ in state["packed"].units():
        group = replace(unit.inputs, multiple=1)
        side, files = group.buckets.side, count_files(group.buckets.total, recipe.shards)
        if file_tokens:
            files = min(-(-tokens[folders[side]] // file_tokens), group.buckets.total)
        for number, share in _by_file(group.buckets, files):
            groups[side][number].append(replace(group, buckets=share))

    parts = [
        Documents(folder, number, own)
        for side, folder in folders.items()
        for number, own in sorted(groups[side].items())
    ]
    return ExportPlan(parts, +tokens)


def _by_file(buckets: Buckets, files: int) -> Iterator[tuple[int, Buckets]]:
    """Divide a group's buckets by file, so that the files do not depend on the grouping."""
    numbers = range(buckets.first, buckets.stop)
    for file, group in groupby(numbers, lambda bucket: bucket * files // buckets.total):
        held = list(group)
        yield file, replace(buckets, first=held[0], stop=held[-1] + 1)


def refusal_of_documents(context: Context) -> str | None:
    recipe = context.recipe
    if recipe.split.by == "row" and recipe.split.test_fraction:
        return (
            "it holds whole documents, and with `split.by: row` one can be on both sides.\n"
            "Set `split.by: document`, or export rows as `nanotron` or `datasets`."
        )
    if recipe.output.train_rows:
        return (
            "it holds whole documents, and `output.train_rows` keeps a number of rows.\n"
            "Size the dataset with `sample.fraction`, or export rows as `nanotron` or `datasets`."
        )
    return None
