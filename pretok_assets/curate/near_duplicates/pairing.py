"""Decide which near-duplicates to drop, by comparing each document with those already kept.

Documents are numbered so that the lower of two is kept. DuckDB finds the bands that several
documents share, and spills to disk. Each band's list of kept documents is in a memory-mapped file.

To keep the cost linear, a document is compared only with the latest few in each band, and the exact
similarity is computed only for the likeliest. If too many are likely, the document is in a crowd,
which `crowds.py` searches more finely. Held-out documents have lists and a crowd of their own,
from which none is ever pushed out.
"""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.curate.near_duplicates import minhash
from pretok_assets.curate.near_duplicates.crowds import Crowd
from pretok_assets.curate.near_duplicates.minhash import BINS, SKETCH_BITS, differing_bins
from pretok_assets.curate.near_duplicates.scratch import zeros
from pretok_assets.curate.words import Hashes
from pretok_assets.engine.relations import stream
from pretok_assets.store.tables import ORIGIN, ORIGIN_NAMES, integers
from pretok_assets.store.tokens import Ints

WHERE = [*ORIGIN, ("block", pa.string()), *integers("position")]
"""The columns that give a document's origin and its place in `sampled_subset`."""
_SKETCH = ("sketch", pa.binary(BINS * SKETCH_BITS // 8))
_SIMILARITY = ("similarity", pa.float64())
_KEPT = [(f"kept_{field.name}", field.type) for field in pa.schema(WHERE)]
NEAR_DUPLICATES = pa.schema([*WHERE, *_KEPT, _SIMILARITY])
_BEATEN = pa.schema([*integers("later", "earlier"), _SIMILARITY])

ShinglesOf = Callable[[int], Hashes]
"""Returns a document's 5-grams, given its key."""
_MET_IN_A_BAND, _MET_IN_A_CROWD, _CONFIRMED = 32, 2**14, 8
_MARGIN = 0.1
"""Three standard deviations of a similarity that is estimated from two sketches."""

EARLIER = """
    SELECT text_hash, bool_or(split <> 'train') AS was_held_out FROM batches
    WHERE text_hash IN (SELECT text_hash FROM documents) GROUP BY 1"""
"""What an earlier run held out comes first, and then what it trained on. So no near-copy of either
can take its place, or reach the other side of the split."""

_WHERE = [*ORIGIN_NAMES, "block", "position"]
# Of texts with the same 5-grams only the first, their `original`, is compared. `claim` is the
# number of the document's validation set, or 0 if it is in none, or -1 if only an earlier run
# held it out.
_NUMBER = f"""
    CREATE TEMP TABLE numbered AS
    WITH placed AS (
        SELECT {", ".join(_WHERE)}, component, key, "sum", hash(sketch) AS sketch_hash,
               if(side IS NULL, if(was_held_out, -1, 0), list_position($sources, source))
                   AS claim,
               coalesce(was_held_out, side IS NOT NULL OR is_test) AS is_held_out,
               row_number() OVER (
                   ORDER BY component, was_held_out DESC NULLS LAST, is_whole DESC NULLS LAST,
                            is_held_out AND side IS NULL DESC,
                            list_position($sources, source), file, ordinal) AS number
        FROM documents LEFT JOIN held_out USING (source, text_hash)
        LEFT JOIN earlier USING (text_hash)
        WHERE side IS NULL OR was_held_out IS NOT false)
    SELECT *, min(number) OVER (PARTITION BY "sum", sketch_hash, claim) AS original
    FROM placed"""

_ORIGINALS = """
    CREATE TEMP TABLE originals AS
    SELECT component, number, key, claim, is_held_out, sketch, COLUMNS('^band_')
    FROM documents JOIN numbered USING (component, key) WHERE number = original;
    DROP TABLE documents;
    CREATE TEMP TABLE members (number BIGINT, bucket BIGINT)"""

_SHARE_BAND = """
    INSERT INTO members SELECT number, bucket FROM originals JOIN (
        SELECT {band}, $first + row_number() OVER () AS bucket
        FROM (SELECT {band} FROM originals GROUP BY ALL HAVING count(*) > 1)) USING ({band})"""

_CONTENDERS = """
    SELECT component, is_held_out, number, key, claim, sketch, buckets
    FROM (SELECT number, count(*) AS buckets FROM members GROUP BY ALL)
    JOIN originals USING (number)
    ORDER BY number"""

_LIST_DROPPED = f"""
    CREATE TEMP TABLE dropped AS
    SELECT own.* EXCLUDE (key), {", ".join(f"kept.{name} AS kept_{name}" for name in _WHERE)},
           coalesce(similarity, 1) AS similarity
    FROM numbered own LEFT JOIN beaten ON own.original = later
    JOIN numbered kept ON kept.number = coalesce(earlier, own.original)
    WHERE kept.number <> own.number"""


def documents_schema(bands: int) -> pa.Schema:
    signature = [_SKETCH, ("sum", pa.uint64()), ("is_test", pa.bool_())]
    of_bands = ((f"band_{number}", pa.uint64()) for number in range(bands))
    return pa.schema([("component", pa.uint64()), *WHERE, *integers("key"), *signature, *of_bands])


def find_shared_bands(connection: DuckDBPyConnection, sources: list[str], bands: int) -> None:
    """Fill the table `members` with the documents that share a band, one bucket for each value.

    The connection must have `documents`, `held_out` and `earlier`.
    """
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
) -> None:
    """Create the table `dropped`, which has each near-duplicate with the kept one it is near."""
    with TemporaryFile(dir=scratch) as buckets, TemporaryFile(dir=scratch) as spill:
        for batch in stream(connection, "SELECT bucket FROM members ORDER BY number"):
            buckets.write(batch["bucket"].to_numpy())
        buckets.seek(0)
        ((held,),) = connection.execute(
            "SELECT count(*) FROM originals WHERE is_held_out"
        ).fetchall()
        kept = partial(_Kept, partial(zeros, scratch), *_sizes(connection), threshold, shingles_of)
        held_out, others = kept(held + 1, forgets_none=True), kept(_MET_IN_A_CROWD)
        latest = None
        with pa.ipc.new_stream(spill, _BEATEN) as beaten:
            for batch in stream(connection, _CONTENDERS):
                found = []
                columns = (column.to_pylist() for column in batch.columns)
                for component, is_held_out, *facts, count in zip(*columns, strict=True):
                    if component != latest:  # so that it does not matter what else a task has
                        held_out.crowd.clear()
                        others.crowd.clear()
                        latest = component
                    document = _Document._make(
                        [*facts, np.frombuffer(buckets.read(8 * count), np.int64).tolist()]
                    )
                    if is_held_out:  # so far, `others` has only what an earlier run trained on
                        unclaimed = document._replace(claim=0)
                        match = others.offer(unclaimed, may_keep=False) or held_out.offer(document)
                    else:
                        match = held_out.offer(document, may_keep=False) if held else None
                        match = match or others.offer(document)
                    if match:
                        found.append({"later": document.number, **match})
                beaten.write_batch(pa.RecordBatch.from_pylist(found, _BEATEN))
        spill.seek(0)
        connection.register("beaten", pa.ipc.open_stream(spill))
        connection.execute(_LIST_DROPPED)


class _Document(NamedTuple):
    number: int
    key: int
    claim: int
    sketch: bytes
    buckets: list[int]


class _Kept:
    """The kept documents of each bucket, as linked lists from newest to oldest that end at 0.

    If it `forgets_none`, a list that is too long to go through counts as a crowd too.
    """

    def __init__(
        self,
        zeros: Callable[[Any, int], Any],
        buckets: int,
        members: int,
        threshold: float,
        shingles_of: ShinglesOf,
        crowd_members: int,
        forgets_none: bool = False,
    ) -> None:
        facts = [("number", "i8"), ("key", "i8"), ("claim", "i8"), ("has_joined", "?")]
        self._latest, self._entries = (
            zeros("i8", buckets + 1).data,
            zeros("i8", 2 * members + 2).data,
        )
        self._documents = zeros([*facts, ("sketch", f"V{_SKETCH[1].byte_width}")], members + 1)
        self._entry = self._document = 0
        self._threshold, self._shingles_of = threshold, shingles_of
        self.crowd, self._forgets_none = Crowd(threshold, crowd_members, zeros), forgets_none
        self._most_differing = BINS * (1 - threshold + _MARGIN) * (1 - 2**-SKETCH_BITS)

    def offer(self, document: _Document, may_keep: bool = True) -> dict[str, Any] | None:
        """Return the kept document that this one duplicates, or else keep this one."""
        number, key, claim, sketch, buckets = document
        met, is_cut = self._met(buckets)
        likely, is_cut = self._likeliest(met, claim, sketch), is_cut and self._forgets_none
        match, is_crowded = self._confirm(key, likely), is_cut or len(likely) > _CONFIRMED
        if is_crowded and not match:
            self._join_crowd(met if is_cut else likely)
            nearest = self.crowd.likeliest(self._shingles_of(key))
            match = self._confirm(key, nearest[self._may_win(nearest, claim)])
        if match or not may_keep:
            return match
        self._document += 1
        self._documents[self._document] = number, key, claim, False, sketch
        if is_crowded:
            self._join_crowd(np.array([self._document]))
        for bucket in buckets:
            self._entry += 2
            self._entries[self._entry] = self._document
            self._entries[self._entry + 1] = self._latest[bucket]
            self._latest[bucket] = self._entry
        return None

    def _met(self, buckets: list[int]) -> tuple[Ints, bool]:
        """The latest documents of these buckets, and whether any bucket has no room for more."""
        met, is_full = set(), False
        for bucket in buckets:
            entry, left = self._latest[bucket], _MET_IN_A_BAND
            while entry and left:
                met.add(self._entries[entry])
                entry, left = self._entries[entry + 1], left - 1
            is_full = is_full or not left
        return np.array(sorted(met), np.int64), is_full

    def _likeliest(self, met: Ints, claim: int, sketch: bytes) -> Ints:
        if not len(met):
            return met
        differing = differing_bins(sketch, self._documents["sketch"][met].tobytes())
        is_likely = (differing <= self._most_differing) & self._may_win(met, claim)
        return np.asarray(met[is_likely][np.argsort(differing[is_likely], kind="stable")])

    def _may_win(self, others: Ints, claim: int) -> Any:
        """A validation document can be dropped only in favour of another in the same set, or of
        one that an earlier run held out."""
        claims = self._documents["claim"][others]
        return (claims == claim) | (claims < 0) | (claim <= 0)

    def _confirm(self, key: int, likeliest: Ints) -> dict[str, Any] | None:
        for number, other, *_ in self._documents[likeliest[:_CONFIRMED]].tolist():
            found = minhash.similarity(self._shingles_of(key), self._shingles_of(other))
            if found >= self._threshold:
                return {"earlier": number, "similarity": found}
        return None

    def _join_crowd(self, documents: Ints) -> None:
        has_joined, keys = self._documents["has_joined"], self._documents["key"]
        for document in np.sort(documents[~has_joined[documents]]).tolist():
            self.crowd.add(document, self._shingles_of(int(keys[document])))
            has_joined[document] = True
