"""MinHash signatures of word 5-grams, and the exact similarity that confirms what they suggest.

Hashing every 5-gram 128 times would cost more than the rest of a build. Instead each 5-gram is
hashed into one of 128 bins, for up to four rounds, and only bins that stay empty get a hash
function of their own. A bin ranks 5-grams the same way for every text, so the chance that two texts
agree in it is their Jaccard similarity.
"""

import numpy as np

from pretok_assets.curate.words import Hashes, WordHashes, distinct, scramble
from pretok_assets.store.tokens import Ints, edges_of

SHINGLE_WORDS = 5
BINS, SKETCH_BITS = 128, 4
_THROWS = 4
_VALUE_BITS = 57
_EMPTY = np.uint64(2**64 - 1)
_SALTS = scramble(np.arange(1, BINS + 1, dtype=np.uint64)) | np.uint64(1)
_STEP = 2**19


def rows_per_band(threshold: float) -> int:
    """The widest band, up to 8 rows, that still catches about 19 in 20 pairs at the threshold."""
    return max(rows for rows in range(1, 9) if (1 - threshold**rows) ** (BINS // rows) < 0.055)


def signatures(words: WordHashes) -> tuple[Ints, Hashes, Hashes]:
    """Return the texts that have a 5-gram, the bins of each, and the sum of its 5-grams' hashes."""
    shingles, edges = words.signed().ngrams(SHINGLE_WORDS)
    texts = np.flatnonzero(counts := np.diff(edges))
    bins, counts = np.full((len(texts), BINS), _EMPTY), counts[texts]
    unfilled, sums = np.arange(len(texts)), np.add.reduceat(shingles, edges[texts])
    for throw in range(_THROWS):
        first_bin = np.repeat((unfilled * BINS).astype(np.int32), counts)
        for start in range(0, len(shingles), _STEP):
            drawn = scramble(shingles[start : start + _STEP] ^ _SALTS[throw])
            chosen = first_bin[start : start + _STEP] + (drawn >> _VALUE_BITS).view(np.int64)
            value = (drawn & (2**_VALUE_BITS - 1)) | (throw << _VALUE_BITS)
            np.minimum.at(bins.reshape(-1), chosen, value)
        has_gaps = (bins[unfilled] == _EMPTY).any(axis=1)
        shingles = shingles[np.repeat(has_gaps, counts)]
        unfilled, counts = unfilled[has_gaps], counts[has_gaps]
    if len(unfilled):
        drawn, starts = scramble(shingles), edges_of(counts)[:-1]
        own = np.array([np.minimum.reduceat(drawn * salt, starts) for salt in _SALTS]).T
        bins[unfilled] = np.minimum(bins[unfilled], (own >> 1) | np.uint64(2**63))
    return texts, scramble(bins), sums


def bands(bins: Hashes, rows: int) -> Hashes:
    grouped = bins[:, : BINS // rows * rows].reshape(len(bins), BINS // rows, rows)
    return np.asarray((grouped * _SALTS[:rows]).sum(axis=2, dtype=np.uint64))


def sketches(bins: Hashes) -> list[bytes]:
    """A few bits of every bin, from which a similarity can be estimated."""
    low = bins.astype(np.uint8)
    planes = [np.packbits(low & (1 << bit), axis=1) for bit in range(SKETCH_BITS)]
    return [row.tobytes() for row in np.hstack(planes)]


def differing_bins(sketch: bytes, others: bytes) -> Ints:
    own, theirs = (
        np.frombuffer(each, np.uint64).reshape(-1, SKETCH_BITS, BINS // 64)
        for each in (sketch, others)
    )
    return np.asarray(np.bitwise_count(np.bitwise_or.reduce(theirs ^ own, axis=1)).sum(axis=1))


def shingle_set(text: bytes) -> Hashes:
    return distinct(WordHashes.of([text]).signed().runs(SHINGLE_WORDS))


def similarity(one: Hashes, other: Hashes) -> float:
    """The Jaccard similarity of two sorted sets."""
    shared = 0
    for start in range(0, len(other), _STEP):
        part = other[start : start + _STEP]
        shared += int(np.count_nonzero(one.take(one.searchsorted(part), mode="clip") == part))
    return shared / (len(one) + len(other) - shared)
