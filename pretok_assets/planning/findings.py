"""What a sample shows of the input: what would be left out, and what would stop the build."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pretok_assets.engine.context import Context
from pretok_assets.kernels import pieces
from pretok_assets.planning.samples import FileHead
from pretok_assets.sources import Listing
from pretok_assets.sources.formats.text import SEPARATOR_ADVICE


@dataclass(frozen=True)
class Notice:
    message: str
    stops: bool = False


def inspect_input(context: Context, listing: Listing, samples: list[FileHead]) -> Iterator[Notice]:
    yield from map(Notice, listing.warnings())
    if context.vocabulary.eos_warning:
        yield Notice(context.vocabulary.eos_warning)
    for source in context.recipe.sources:
        own = [sample for sample in samples if sample.source.name == source.name]
        if marker := next((sample.marker for sample in own if sample.marker), None):
            yield Notice(SEPARATOR_ADVICE.format(source.name, marker, marker))
        if not (first := next((sample.problem for sample in own if sample.problem), None)):
            continue
        bad, read = sum(s.bad_records for s in own), sum(s.records for s in own)
        found = f"{source.name}: {bad:,} of the {read:,} records sampled would be skipped"
        if source.on_bad_record == "fail":
            yield Notice(f"The build would stop: {source.name}: {first}", stops=True)
        elif _skips_too_many(context, listing, own):
            yield Notice(
                f"The build would stop at the check skipped_records: {found}, which is more than "
                f"`checks.max_skipped_share` allows.\nThe first: {first}",
                stops=True,
            )
        else:
            yield Notice(f"{found}.\nThe first: {first}")
    if context.recipe.sample.dedup:
        yield Notice("Duplicates cannot be seen in a sample: `dedup` will leave less than this.")


def _skips_too_many(context: Context, listing: Listing, samples: list[FileHead]) -> bool:
    """The check looks at each shard alone. A file that was read whole counts in its own shard,
    and a sample that stands for more is spread over all of them."""
    share, allowance = context.recipe.checks.skipped_limit
    if sum(sample.bad_records for sample in samples) <= allowance:
        return False
    # Larger files would have to be opened to find their slices.
    unsliced = tuple(file for file in listing.files if file.size < context.sizes.slice_bytes)
    divided = pieces.divide(context.recipe, unsliced, context.sizes)
    shards = context.recipe.shards
    shard_of = {file: pieces.shard_of(piece, shards) for piece in divided for file in piece.files}
    counts = np.zeros((shards, 2))
    for sample in samples:
        seen = np.array([sample.bad_records, sample.records])
        if sample.weight == 1 and sample.file in shard_of:
            counts[shard_of[sample.file]] += seen
        else:
            counts += seen * sample.weight / shards
    return any(bad > allowance and bad / read > share for bad, read in counts)
