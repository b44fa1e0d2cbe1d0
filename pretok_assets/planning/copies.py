"""Estimate what a `repeat` expression makes of the sampled documents."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pretok_assets.engine.relations import plain_connection
from pretok_assets.mix import scores
from pretok_assets.planning.samples import FileHead
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.repeat import repeat_of


def copies_of(recipe: Recipe, samples: list[FileHead]) -> Iterator[FileHead]:
    """For each sample of such a source, another that holds its documents as often as train will."""
    for source in (source for source in recipe.sources if isinstance(source.repeat, str)):
        repeat = repeat_of(source.repeat)
        own = [sample for sample in samples if sample.source.name == source.name]
        with plain_connection() as connection:
            scores.load_scores(connection, repeat, (s.documents for s in own), weight="weight")
            connection.execute(f"CREATE TEMP TABLE summary AS {scores.SUMMARIZE}")
            percentiles = scores.look_up_percentiles(connection, repeat)
        for sample in own:
            shares, percentiles = np.hsplit(percentiles, [len(sample.lengths)])
            expected = scores.expected_copies(repeat, sample.documents, shares)
            lengths = sample.lengths.repeat(
                np.diff(expected.cumsum().round(), prepend=0).astype(int)
            )
            # Whole copies would be a coarse estimate for a file with few documents.
            weight = sample.weight * float(expected @ sample.lengths) / max(lengths.sum(), 1)
            yield replace(sample, weight=weight, lengths=lengths, text_bytes=0, is_copies=True)
