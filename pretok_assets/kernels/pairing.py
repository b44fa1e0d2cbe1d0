"""Decide which near-duplicates to drop, by comparing each document with those already kept.

Documents are numbered so that the lower of two is kept. DuckDB finds the bands that several
documents share, and spills to disk. Each band's list of kept documents is in a memory-mapped file.

To keep the cost linear, a document is compared only with the latest few in each band, and the exact
similarity is computed only for the likeliest. If too many are likely, the document is in a crowd,
which `crowds.py` searches more finely.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.kernels import minhash
from pretok_assets.kernels.crowds import Crowd
from pretok_assets.kernels.minhash import BINS, SKETCH_BITS, differing_bins
from pretok_assets.kernels.relations import stream
from pretok_assets.kernels.words import Hashes
from pretok_assets.store.tables import ORIGIN, ORIGIN_NAMES, integers
from pretok_assets.store.tokens import Ints

WHERE = [*ORIGIN, ("block", pa.string()), *integers("position")]
"""The columns that give a document's origin and its place in `sampled_subset`."""
_SKETCH = ("sketch", pa.binary(BINS * SKETCH_BITS // 8))
_SIGNED = [*WHERE, _SKETCH, ("sum", pa.uint64())]
SIGNATURES = pa.schema([*_SIGNED, ("bands", pa.list_(pa.uint64()))])
_SIMILARITY = ("similarity", pa.float64())
_KEPT = [(f"kept_{field.name}", field.type) for field in pa.schema(WHERE)]
NEAR_DUPLICATES = pa.schema([*WHERE, *_KEPT, _SIMILARITY])
_BEATEN = pa.schema([*integers("later", "earlier"), _SIMILARITY])

ShinglesOf = Callable[[int], Hashes]
"""Returns a document's 5-grams, given its block's number times 2^32 plus its position there."""
_MET_IN_A_BAND, _CONFIRMED = 32, 8
_MARGIN = 0.1
"""Three standard deviations of a similarity that is estimated from two sketches."""

_WHERE = [*ORIGIN_NAMES, "block", "position"]
# Of texts with the same 5-grams only the first, their `original`, is compared. `claim` is the
# number of the document's validation set, or 0 if it is in none.
_NUMBER = f"""
    CREATE TEMP TABLE numbered AS
    WITH placed AS (
        SELECT {", ".join(_WHERE)}, (block_number << 32) + position AS key,
               "sum", hash(sketch) AS sketch_hash,
               if(side IS NULL, 0, list_position($sources, source)) AS claim, row_number() OVER (
                   ORDER BY is_whole DESC NULLS LAST, is_test AND side IS NULL DESC,
                            list_position($sources, source), file, ordinal) AS number
        FROM documents LEFT JOIN held_out USING (source, text_hash) JOIN blocks USING (block))
    SELECT *, min(number) OVER (PARTITION BY "sum", sketch_hash, claim) AS original
    FROM placed"""

_ORIGINALS = """
    CREATE TEMP TABLE originals AS SELECT number, key, claim, sketch, COLUMNS('^band_')
    FROM documents JOIN numbered USING (block, position) WHERE number = original;
    DROP TABLE documents;
    CREATE TEMP TABLE members (number BIGINT, bucket BIGINT)"""

_SHARE_BAND = """
    INSERT INTO members SELECT number, bucket FROM originals JOIN (
        SELECT {band}, $first + row_number() OVER () AS bucket
        FROM (SELECT {band} FROM originals GROUP BY ALL HAVING count(*) > 1)) USING ({band})"""

_CONTENDERS = """
    SELECT number, key, claim, sketch, buckets
    FROM (SELECT number, count(*) AS buckets FROM members GROUP BY ALL)
    JOIN originals USING (number)
    ORDER BY number"""

_LIST_DROPPED = f"""
    SELECT own.*, {", ".join(f"kept.{name} AS kept_{name}" for name in _WHERE)},
           coalesce(similarity, 1) AS similarity
    FROM numbered own LEFT JOIN beaten ON own.original = later
    JOIN numbered kept ON kept.number = coalesce(earlier, own.original)
    WHERE kept.number <> own.number ORDER BY own.number"""


def flattened(signatures: pa.RecordBatch, is_test: Any) -> pa.RecordBatch:
    """Spread the list of bands into one column for each band."""
    bands = signatures["bands"].flatten().to_numpy().reshape(len(signatures), -1)
    return pa.record_batch([*signatures.columns[:-1], is_test, *bands.T], flat_schema(len(bands.T)))


def flat_schema(bands: int) -> pa.Schema:
    of_bands = ((f"band_{number}", pa.uint64()) for number in range(bands))
    return pa.schema([*_SIGNED, ("is_test", pa.bool_()), *of_bands])


def find_shared_bands(connection: DuckDBPyConnection, sources: list[str], bands: int) -> None:
    """Fill the table `members` with the documents that share a band, one bucket for each value.

    The connection must have `signatures` in their flat form, `held_out` and `blocks`.
    """
    connection.execute("CREATE TEMP TABLE documents AS FROM signatures")
    connection.execute(_NUMBER, {"sources": sources})
    connection.execute(_ORIGINALS)
    for band in range(bands):
        first = _sizes(connection)[0]
        connection.execute(_SHARE_BAND.format(band=f"band_{band}"), {"first": first})


def _sizes(connection: DuckDBPyConnection) -> tuple[int, int]:
    """How many buckets there are, and how many members they have."""
    (row,) = connection.execute("SELECT coalesce(max(bucket), 0), count(*) FROM members").fetchall()
    return row[0], row[1]


def decide(
    connection: DuckDBPyConnection, threshold: float, shingles_of: ShinglesOf, scratch: str
) -> Iterator[pa.RecordBatch]:
    """Yield the documents to drop, each with the kept document that it nearly duplicates."""
    with ExitStack() as stack:
        files = (stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in range(5))
        buckets, spill = next(files), next(files)
        for batch in stream(connection, "SELECT bucket FROM members ORDER BY number"):
            buckets.write(batch["bucket"].to_numpy())
        buckets.seek(0)
        kept = _Kept(files, *_sizes(connection), threshold, shingles_of)
        with pa.ipc.new_stream(spill, _BEATEN) as beaten:
            for batch in stream(connection, _CONTENDERS):
                found = []
                columns = (column.to_pylist() for column in batch.columns)
                for number, key, claim, sketch, count in zip(*columns, strict=True):
                    own = np.frombuffer(buckets.read(8 * count), np.int64).tolist()
                    found += kept.offer(number, key, claim, sketch, own)
                beaten.write_batch(pa.RecordBatch.from_pylist(found, _BEATEN))
        spill.seek(0)
        connection.register("beaten", pa.ipc.open_stream(spill))
        yield from stream(connection, _LIST_DROPPED)


class _Kept:
    """The kept documents of each bucket, as linked lists from newest to oldest that end at 0."""

    def __init__(
        self,
        files: Iterator[IO[bytes]],
        buckets: int,
        members: int,
        threshold: float,
        shingles_of: ShinglesOf,
    ) -> None:
        def mapped(dtype: Any, count: int) -> Any:
            return np.memmap(next(files), dtype, "w+", shape=count + 1).view(np.ndarray)

        facts = [("number", "i8"), ("key", "i8"), ("claim", "i8"), ("has_joined", "?")]
        self._latest, self._entries = mapped("i8", buckets).data, mapped("i8", 2 * members + 1).data
        self._documents = mapped([*facts, ("sketch", f"V{_SKETCH[1].byte_width}")], members)
        self._entry = self._document = 0
        self._threshold, self._shingles_of, self._crowd = threshold, shingles_of, Crowd(threshold)
        self._most_differing = BINS * (1 - threshold + _MARGIN) * (1 - 2**-SKETCH_BITS)

    def offer(
        self, number: int, key: int, claim: int, sketch: bytes, buckets: list[int]
    ) -> list[dict[str, Any]]:
        """Return the kept document that this one duplicates, or keep this one and return none."""
        likely = self._likeliest_by_bands(claim, sketch, buckets)
        is_crowded = len(likely) > _CONFIRMED
        match = self._confirm(key, likely)
        if is_crowded and not match:
            self._join_crowd(likely)
            nearest = self._crowd.likeliest(self._shingles_of(key))
            match = self._confirm(key, nearest[self._may_win(nearest, claim)])
        if match:
            return [{"later": number, **match}]
        self._document += 1
        self._documents[self._document] = number, key, claim, False, sketch
        if is_crowded:
            self._join_crowd(np.array([self._document]))
        for bucket in buckets:
            self._entry += 2
            self._entries[self._entry] = self._document
            self._entries[self._entry + 1] = self._latest[bucket]
            self._latest[bucket] = self._entry
        return []

    def _likeliest_by_bands(self, claim: int, sketch: bytes, buckets: list[int]) -> Ints:
        met = set()
        for bucket in buckets:
            entry, left = self._latest[bucket], _MET_IN_A_BAND
            while entry and left:
                met.add(self._entries[entry])
                entry, left = self._entries[entry + 1], left - 1
        others = np.array(sorted(met), np.int64)
        if not met:
            return others
        differing = differing_bins(sketch, self._documents["sketch"][others].tobytes())
        is_likely = (differing <= self._most_differing) & self._may_win(others, claim)
        return np.asarray(others[is_likely][np.argsort(differing[is_likely], kind="stable")])

    def _may_win(self, others: Ints, claim: int) -> Any:
        """A validation document can be dropped only in favour of another in the same set."""
        return (self._documents["claim"][others] == claim) | (not claim)

    def _confirm(self, key: int, likeliest: Ints) -> dict[str, Any] | None:
        for number, other, *_ in self._documents[likeliest[:_CONFIRMED]].tolist():
            found = minhash.similarity(self._shingles_of(key), self._shingles_of(other))
            if found >= self._threshold:
                return {"earlier": number, "similarity": found}
        return None

    def _join_crowd(self, documents: Ints) -> None:
        has_joined, keys = self._documents["has_joined"], self._documents["key"]
        for document in np.sort(documents[~has_joined[documents]]).tolist():
            self._crowd.add(document, self._shingles_of(int(keys[document])))
            has_joined[document] = True
