"""From signatures to the pairs worth confirming, and from confirmed pairs to what is dropped.

The tables are DuckDB's, which spills to disk. Documents are numbered so that of two the lower wins.
Cost: a document is compared with only a few others, however many share a band with it.
"""

import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.kernels.minhash import BINS, SKETCH_BITS
from pretok_assets.kernels.relations import stream
from pretok_assets.store.tables import KEY, ORIGIN, ORIGIN_NAMES, integers

WHERE = [*ORIGIN, ("block", pa.string()), *integers("position")]
"""A document, and its place in `sampled_subset`."""
_LISTS = [(name, pa.list_(pa.uint64())) for name in ("bands", "sketch")]
SIGNATURES = pa.schema([*WHERE, *_LISTS])
CONTENDERS = pa.schema([*WHERE, *integers("number", "original")])
"""Of equal texts only the first, their `original`, is compared with others."""
PAIRS = pa.schema([KEY, ("earlier_key", pa.uint64()), *integers("later", "earlier")])
"""A key is a block's number times 2^32, plus a position in it."""
CONFIRMED = pa.schema([*integers("later", "earlier"), ("similarity", pa.float64())])
_KEPT = [(f"kept_{field.name}", field.type) for field in pa.schema(WHERE)]
NEAR_DUPLICATES = pa.schema([*WHERE, *_KEPT, CONFIRMED.field("similarity")])

_WHERE = ", ".join([*ORIGIN_NAMES, "block", "position"])
_SKETCH = [f"sketch_{word}" for word in range(2 * SKETCH_BITS)]
_SMALL_BUCKET, _LEADERS = 16, 3
_EARLIEST, _CLOSEST = 4, 4
_MARGIN = 0.1
"""Three standard deviations of a similarity that is estimated from two sketches."""

_NUMBER = f"""
    CREATE TEMP TABLE numbered AS
    WITH placed AS (
        SELECT {_WHERE}, (block_number << 32) + position AS key, side AS claim, row_number() OVER (
            ORDER BY is_whole DESC NULLS LAST, is_test AND side IS NULL DESC,
                     list_position($sources, source), file, ordinal) - 1 AS number
        FROM documents LEFT JOIN held_out USING (source, text_hash) JOIN blocks USING (block))
    SELECT *, min(number) OVER (PARTITION BY text_hash, claim) AS original FROM placed"""

_DIFFERING = " + ".join(
    "bit_count(" + " | ".join(f"xor(a.{word}, b.{word})" for word in _SKETCH[half::2]) + ")::INT"
    for half in (0, 1)
)
_BEST_FEW = f"""
    QUALIFY row_number() OVER (PARTITION BY later ORDER BY earlier) <= {_EARLIEST}
        OR row_number() OVER (PARTITION BY later ORDER BY differing, earlier) <= {_CLOSEST}"""

# In a large bucket a document meets only the first few, and the one before it. A document of a
# validation set gives way only to another of that set.
_PAIR_IN_BAND = f"""
    INSERT INTO suggested
    WITH members AS MATERIALIZED (
        SELECT number, claim, {", ".join(_SKETCH)}, band,
               row_number() OVER (PARTITION BY band ORDER BY number) AS place,
               count(*) OVER (PARTITION BY band) AS size
        FROM (SELECT *, {{band}} AS band FROM originals)
        WHERE band IN (SELECT {{band}} FROM originals GROUP BY ALL HAVING count(*) > 1)),
    meetings AS (
        SELECT *, unnest(CASE WHEN size <= {_SMALL_BUCKET} OR place <= {_LEADERS + 1}
            THEN range(1, place) ELSE range(1, {_LEADERS + 1}) || [place - 1] END) AS met
        FROM members)
    SELECT a.number AS later, b.number AS earlier, {_DIFFERING} AS differing
    FROM meetings a JOIN members b ON a.band = b.band AND a.met = b.place
    WHERE differing <= $most_differing AND (a.claim IS NULL OR a.claim = b.claim)"""

_CHOOSE_PAIRS = f"""
    CREATE OR REPLACE TEMP TABLE suggested AS FROM (SELECT DISTINCT * FROM suggested) {_BEST_FEW}"""

_CONTENDERS = """
    FROM numbered WHERE original IN (
        SELECT later FROM suggested UNION ALL SELECT earlier FROM suggested
        UNION ALL SELECT original FROM numbered WHERE original <> number)
    ORDER BY number"""

_PAIRS = """
    SELECT a.key, b.key AS earlier_key, later, earlier
    FROM suggested JOIN numbered a ON a.number = later JOIN numbered b ON b.number = earlier
    ORDER BY ALL"""

_KEPT_NAMES = ", ".join(f"kept.{name} AS kept_{name}" for name in _WHERE.split(", "))
_LIST_DROPPED = f"""
    SELECT own.*, {_KEPT_NAMES}, coalesce(similarity, 1) AS similarity
    FROM contenders own LEFT JOIN beaten ON own.original = later
    JOIN contenders kept ON kept.number = coalesce(earlier, own.original)
    WHERE kept.number <> own.number ORDER BY own.number"""


def flattened(signatures: pa.RecordBatch) -> pa.RecordBatch:
    """With a column for each band and each word of the sketch."""
    columns = {name: signatures[name] for name in pa.schema(WHERE).names}
    for name, singular in (("bands", "band"), ("sketch", "sketch")):
        values = signatures[name].flatten().to_numpy().reshape(len(signatures), -1)
        columns |= {f"{singular}_{number}": column for number, column in enumerate(values.T)}
    return pa.record_batch(columns)


def flat_schema(bands: int) -> pa.Schema:
    names = [*(f"band_{number}" for number in range(bands)), *_SKETCH]
    return pa.schema([*WHERE, *((name, pa.uint64()) for name in names), ("is_test", pa.bool_())])


def suggest_pairs(
    connection: DuckDBPyConnection, sources: list[str], bands: int, threshold: float
) -> None:
    """It needs `signatures` in their flat form, `held_out` and `blocks`."""
    connection.execute("CREATE TEMP TABLE documents AS FROM signatures")
    connection.execute(_NUMBER, {"sources": sources})
    connection.execute("""
        CREATE TEMP TABLE originals AS SELECT number, claim, COLUMNS('^(band|sketch)_')
        FROM documents JOIN numbered USING (block, position) WHERE number = original""")
    connection.execute("DROP TABLE documents")
    connection.execute("CREATE TEMP TABLE suggested (later BIGINT, earlier BIGINT, differing INT)")
    most_differing = BINS * (1 - threshold + _MARGIN) * (1 - 2**-SKETCH_BITS)
    for band in range(bands):
        query = _PAIR_IN_BAND.format(band=f"band_{band}")
        connection.execute(query, {"most_differing": most_differing})
    connection.execute(_CHOOSE_PAIRS)


def contenders(connection: DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
    return stream(connection, _CONTENDERS)


def pairs(connection: DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
    return (batch.cast(PAIRS) for batch in stream(connection, _PAIRS))


def decide(connection: DuckDBPyConnection, scratch: str) -> Iterator[pa.RecordBatch]:
    """In order, drop each document that is near a kept one. It needs `confirmed` and `listed`."""
    connection.execute("CREATE TEMP TABLE contenders AS FROM listed")
    ((count,),) = connection.execute(
        "SELECT coalesce(max(number), 0) + 1 FROM contenders"
    ).fetchall()
    with tempfile.TemporaryFile(dir=scratch) as flags, tempfile.TemporaryFile(dir=scratch) as spill:
        is_dropped = np.memmap(flags, np.bool_, "w+", shape=count).data
        with pa.ipc.new_stream(spill, CONFIRMED) as beaten:
            for batch in stream(
                connection, "FROM confirmed ORDER BY later, similarity DESC, earlier"
            ):
                decisive = []
                for later, earlier in zip(*(c.to_pylist() for c in batch.columns[:2]), strict=True):
                    decisive.append(not (is_dropped[later] or is_dropped[earlier]))
                    is_dropped[later] |= decisive[-1]
                beaten.write_batch(batch.filter(decisive).cast(CONFIRMED))
        spill.seek(0)
        connection.register("beaten", pa.ipc.open_stream(spill))
        yield from stream(connection, _LIST_DROPPED)
