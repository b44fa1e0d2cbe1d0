"""What a sample shows of the input: what would be left out, and what would stop the build."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pretok_assets.planning.samples import Sample
from pretok_assets.sources import Listing
from pretok_assets.stages import raw_corpus
from pretok_assets.stages.context import Context


@dataclass(frozen=True)
class Finding:
    message: str
    stops: bool = False


def inspect_input(context: Context, listing: Listing, samples: list[Sample]) -> Iterator[Finding]:
    yield from map(Finding, listing.warnings())
    if context.vocabulary.eos_warning:
        yield Finding(context.vocabulary.eos_warning)
    for source in context.recipe.sources:
        own = [sample for sample in samples if sample.source.name == source.name]
        if not (first := next((sample.problem for sample in own if sample.problem), None)):
            continue
        bad, read = sum(s.bad_records for s in own), sum(s.records for s in own)
        found = f"{source.name}: {bad:,} of the {read:,} records sampled would be skipped"
        if source.on_bad_record == "fail":
            yield Finding(f"The build would stop: {source.name}: {first}", stops=True)
        elif _skips_too_many(context, listing, own):
            yield Finding(
                f"The build would stop at the check skipped_records: {found}, which is more than "
                f"`checks.max_skipped_share` allows.\nThe first: {first}",
                stops=True,
            )
        else:
            yield Finding(f"{found}.\nThe first: {first}")
    if context.recipe.sample.dedup:
        yield Finding("Duplicates cannot be seen in a sample: `dedup` will leave less than this.")


def _skips_too_many(context: Context, listing: Listing, samples: list[Sample]) -> bool:
    """The check judges each shard alone. A file that was read whole counts in its own shard,
    and a sample that stands for more is spread over all of them."""
    share, allowance = context.recipe.checks.skipped_limit
    if sum(sample.bad_records for sample in samples) <= allowance:
        return False
    # Larger files would have to be opened to find their slices.
    unsliced = tuple(file for file in listing.files if file.size < context.sizes.slice_bytes)
    pieces = raw_corpus.divide(context, replace(listing, files=unsliced), None).pieces
    shards = context.recipe.shards
    shard_of = {file: piece.shard(shards) for piece in pieces for file in piece.files}
    counts = np.zeros((shards, 2))
    for sample in samples:
        seen = np.array([sample.bad_records, sample.records])
        if sample.weight == 1 and sample.file in shard_of:
            counts[shard_of[sample.file]] += seen
        else:
            counts += seen * sample.weight / shards
    return any(bad > allowance and bad / read > share for bad, read in counts)
