"""Randomness is hashing: each decision is a function of the seed, its name and an identity.

There is no stateful generator, so no decision depends on which worker made it, or when.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from pretok_assets.recipe.model import Recipe, Sample
from pretok_assets.recipe.source import Source

Draws = NDArray[np.uint64]


def draw(seed: int, decision: str, *identity: NDArray[np.integer]) -> Draws:
    """A uniform 64-bit number for each identity, by chaining SplitMix64's finalizer."""
    state = np.full(len(identity[0]), xxhash.xxh3_64_intdigest(decision.encode(), seed), np.uint64)
    for word in identity:
        state = (state ^ word.astype(np.uint64)) + 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        state ^= state >> 31
    return state


def name_hash(*parts: str) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(parts).encode())


def text_words(documents: pa.RecordBatch) -> tuple[Draws, Draws]:
    hashes = documents["text_hash"].cast(pa.binary(16))
    words = np.frombuffer(hashes.buffers()[1], "<u8")[2 * hashes.offset :][: 2 * len(hashes)]
    return words[0::2], words[1::2]


def draw_documents(seed: int, decision: str, documents: pa.RecordBatch, dedup: bool) -> Draws:
    """Hash each document's text and, without `dedup`, where it is in its source."""
    where = () if dedup else (documents["file_hash"].to_numpy(), documents["ordinal"].to_numpy())
    # The zeros keep each seed's sample the same as in every release.
    return draw(seed, decision, *text_words(documents), np.zeros(len(documents), np.uint64), *where)


def is_below(drawn: Draws, share: float | NDArray[np.float64]) -> NDArray[np.bool_]:
    return (drawn >> 11).astype(np.float64) * 2.0**-53 < share


def is_test(documents: pa.RecordBatch, share: float, seed: int) -> NDArray[np.bool_]:
    """Only the text is hashed, so all its copies go to the same side."""
    return is_below(draw(seed, "side", *text_words(documents)), share)


def draw_for_validation(texts: pa.RecordBatch, seed: int) -> Draws:
    """A conversation is drawn by what was said in it, so that its chat template does not matter."""
    hashes = pa.record_batch({"text_hash": pc.coalesce(texts["said_hash"], texts["text_hash"])})
    return draw(seed, "validation", *text_words(hashes))


def text_keys(documents: pa.RecordBatch) -> Draws:
    """The keys under which equal texts meet. They depend on no seed."""
    return draw(0, "order", *text_words(documents))


def rate(sample: Sample, source: Source) -> float:
    """The expected number of copies of each of a source's documents."""
    return sample.fraction * source.fixed_repeat if source.role == "train" else 1.0


def by_precedence(recipe: Recipe) -> tuple[str, ...]:
    """The sources in the order in which they keep a text: the most repeated, then as listed."""
    ordered = sorted(recipe.sources, key=lambda source: -max(rate(recipe.sample, source), 1))
    return tuple(source.name for source in ordered)
