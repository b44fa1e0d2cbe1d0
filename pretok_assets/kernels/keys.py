"""Randomness is hashing: each decision is a function of the seed, its name and an identity.

There is no stateful generator, so no decision depends on which worker made it, or when.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pretok_assets.recipe.model import Sample
from pretok_assets.recipe.sides import split_of
from pretok_assets.recipe.source import Source

Words = NDArray[np.uint64]
_SIDE_SPACE = 2**63
"""A key's top bit marks it as held out. A run can then hold train and test, but a bucket cannot."""


def draw(seed: int, decision: str, *identity: Words) -> Words:
    """A uniform 64-bit number for each identity, by chaining SplitMix64's finalizer."""
    state = np.full(len(identity[0]), xxhash.xxh3_64_intdigest(decision.encode(), seed), np.uint64)
    for word in identity:
        state = (state ^ word) + 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        state ^= state >> 31
    return state


def name_hash(*parts: str) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(parts).encode())


def text_words(documents: pa.RecordBatch) -> tuple[Words, Words]:
    hashes = documents["text_hash"]
    words = np.frombuffer(hashes.buffers()[1], "<u8")[2 * hashes.offset :][: 2 * len(hashes)]
    return words[0::2], words[1::2]


@dataclass(frozen=True)
class Identities:
    """What is hashed to identify each document: its text and, without `dedup`, its place."""

    seed: int
    text: tuple[Words, Words]
    place: tuple[Words, ...]

    @classmethod
    def of(cls, documents: pa.RecordBatch, seed: int, dedup: bool) -> "Identities":
        place = documents["place"].to_numpy(), documents["ordinal"].to_numpy().astype(np.uint64)
        return cls(seed, text_words(documents), () if dedup else place)

    def kept(self, rate: float, copy: int) -> NDArray[np.bool_]:
        return _uniform(self._draw("keep", copy)) < rate - copy

    def held_out(self, share: float, seed: int) -> NDArray[np.bool_]:
        return _uniform(draw(seed, "side", *self.text)) < share

    def order(self, copy: int, held_out: NDArray[np.bool_]) -> Words:
        return _on_side(self._draw("order", copy), held_out.astype(np.uint64))

    def _draw(self, decision: str, copy: int) -> Words:
        copies = np.full(len(self.text[0]), copy, np.uint64)
        return draw(self.seed, decision, *self.text, copies, *self.place)


def rate(sample: Sample, source: Source) -> float:
    """The expected number of copies of each of a source's documents."""
    return sample.fraction * source.repeat if source.role == "train" else 1.0


def row_keys(seed: int, side: str, packed_as: NDArray[np.int64]) -> Words:
    """Draw each row's shuffle key from where it was packed, never from its tokens."""
    sides = np.full(len(packed_as), _is_held_out(side), np.uint64)
    return _on_side(draw(seed, "row", sides, packed_as.astype(np.uint64)), sides)


def bucket_edge(side: str, bucket: int, buckets: int) -> int:
    """The first key of a bucket, which is also where the bucket before it stops."""
    return _is_held_out(side) * _SIDE_SPACE + bucket * _SIDE_SPACE // buckets


def is_test(keys: Words) -> NDArray[np.bool_]:
    return keys >= _SIDE_SPACE


def _is_held_out(side: str) -> bool:
    return split_of(side) != "train"


def _on_side(drawn: Words, sides: Words) -> Words:
    return (sides << np.uint64(63)) | (drawn >> np.uint64(1))


def _uniform(drawn: Words) -> NDArray[np.float64]:
    return (drawn >> 11).astype(np.float64) * 2.0**-53
