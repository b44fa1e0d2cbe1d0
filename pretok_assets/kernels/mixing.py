"""Decide which part of which document goes to which side. No token is touched here.

Each step is one table in DuckDB, which spills to disk, so memory does not grow with the corpus.
Every sort breaks ties by the document's origin, so no decision depends on where runs were cut.
"""

from collections.abc import Iterator, Mapping, Sequence

import duckdb
import pyarrow as pa

from pretok_assets.kernels.quotas import Stretch
from pretok_assets.kernels.relations import register_rows, stream
from pretok_assets.store.tables import KEY, ORIGIN, ORIGIN_NAMES, integers

_DRAW = pa.uint64()
DOCUMENT_DRAWS = pa.schema(
    [KEY, *ORIGIN, *integers("copy", "tokens", "twin"), ("run", pa.string())]
    + [(name, _DRAW) for name in ("text_draw", "mix_draw")]
)
_STRETCHES = pa.schema([("side", "string"), ORIGIN[0], *integers("epoch", "start", "stop")])
_ORIGIN = ", ".join(ORIGIN_NAMES)
_DROPPED = "('duplicate', 'held_out', 'contaminated', 'near_duplicate')"

# `claim` is the validation set that chose a document, and `drawn` is the side that its key gives
# it. `fate` is its side, or the reason to drop it. Two validation sets may hold the same text.
_SORT_OUT = """
    CREATE TEMP TABLE sorted AS
    WITH marked AS MATERIALIZED (
        SELECT documents.*, is_whole, if(copy = 0, side, NULL) AS claim,
               if(key >> 63 = 1, 'test', 'train') AS drawn,
               text_hash IN (SELECT text_hash FROM held_out) AS is_held_out
        FROM documents LEFT JOIN held_out USING (source, text_hash)),
    ranked AS (
        SELECT *, row_number() OVER (PARTITION BY text_hash, copy, source ORDER BY file, ordinal)
                      = 1 AS is_first_in_source,
               row_number() OVER (PARTITION BY text_hash, copy
                   ORDER BY list_position($sources, source), file, ordinal) = 1 AS is_first
        FROM marked WHERE $dedup OR is_held_out)
    SELECT * EXCLUDE (is_first, is_first_in_source), CASE
        WHEN $dedup AND NOT is_first_in_source THEN 'duplicate'
        WHEN claim IS NOT NULL AND (is_whole OR is_first_in_source) THEN claim
        WHEN is_held_out THEN 'held_out'
        WHEN NOT is_first THEN 'duplicate'
        ELSE drawn END AS fate FROM ranked
    UNION ALL SELECT *, drawn FROM marked WHERE NOT ($dedup OR is_held_out)"""

_DROP_LEAKS = """
    UPDATE sorted SET fate = 'contaminated'
    WHERE fate = 'train'
        AND (source, file, ordinal) IN (SELECT (source, file, ordinal) FROM leaks)"""

# As under `dedup`, a text gets the highest rate of the sources that have it. So a near-duplicate in
# a source with a higher rate supplies the copies that the kept document lacks.
_DROP_NEAR_DUPLICATES = """
    WITH near AS MATERIALIZED (
        SELECT source, file, ordinal, (kept_source, kept_file, kept_ordinal) AS kept,
               $rates[list_position($sources, source)]
                   > $rates[list_position($sources, kept_source)] AS has_more
        FROM near_duplicates),
    suppliers AS (
        FROM near WHERE has_more
        QUALIFY row_number() OVER (PARTITION BY kept, source ORDER BY file, ordinal) = 1),
    had AS (
        SELECT kept, max(copy) AS last_copy FROM sorted s
        JOIN suppliers ON kept = (s.source, s.file, s.ordinal) WHERE fate = 'train' GROUP BY kept),
    supplied AS (
        SELECT min((source, file, ordinal, copy))
        FROM sorted JOIN suppliers USING (source, file, ordinal) JOIN had USING (kept)
        WHERE fate = 'train' AND copy > last_copy GROUP BY kept, copy)
    UPDATE sorted SET fate = 'near_duplicate'
    WHERE fate NOT IN ('duplicate', 'held_out', 'contaminated')
        AND (source, file, ordinal) IN (SELECT (source, file, ordinal) FROM near)
        AND (source, file, ordinal, copy) NOT IN (FROM supplied)"""

_BY_BENCHMARK = """
    SELECT benchmark, count(DISTINCT (item_file, item_ordinal, item_field)),
           count(DISTINCT (source, file, ordinal)) FILTER (fate IS NOT NULL)
    FROM leaks LEFT JOIN (FROM sorted WHERE fate = 'contaminated') USING (source, file, ordinal)
    GROUP BY benchmark"""

_LINE_UP = """
    CREATE TEMP TABLE lined_up AS
    SELECT *, least(tokens, $longest) AS usable, sum(least(tokens, $longest)) OVER (
               PARTITION BY source ORDER BY mix_draw, text_hash, file, ordinal
               ROWS UNBOUNDED PRECEDING)::BIGINT - usable AS before
    FROM sorted WHERE fate = 'train' AND $has_phases"""

# A validation set is ordered by its texts, so that its rows are the same under any `seed`. Equal
# texts then have the same sort key, `turn`, and `tie` tells them apart.
_CUT_PARTS = f"""
    CREATE TEMP TABLE parts AS
    WITH cut AS (
        SELECT side, key AS turn, run, key, twin, {_ORIGIN.replace("source", "d.source")},
               epoch AS copy, epoch > 0 AS is_repeat, greatest(start - before, 0) AS "offset",
               least(stop - before, usable) - greatest(start - before, 0) AS length
        FROM lined_up d JOIN stretches s
            ON d.source = s.source AND before < stop AND before + usable > start
        UNION ALL
        SELECT fate, if(fate = claim, text_draw, key), run, key, twin, {_ORIGIN},
               copy, false, 0, tokens
        FROM sorted
        WHERE fate NOT IN {_DROPPED} AND NOT (fate = 'train' AND $has_phases))
    SELECT * RENAME key AS document, sum(length) OVER line::BIGINT - length AS place,
           if(turn = lag(turn) OVER line AND copy = lag(copy) OVER line,
              row_number() OVER line, 0) AS tie
    FROM cut WINDOW line AS (
        PARTITION BY side ORDER BY turn, copy, text_hash, source, file, ordinal
        ROWS UNBOUNDED PRECEDING)
    ORDER BY side, place"""

_LEAVE_OUT = f"""
    CREATE TEMP VIEW left_out AS
    SELECT {_ORIGIN}, copy, fate AS reason, 0 AS "offset", tokens AS length FROM sorted
    WHERE fate IN {_DROPPED}
    UNION ALL
    SELECT {_ORIGIN}, copy, if(used < usable, 'not_mixed', 'truncated'), used, tokens - used
    FROM (
        SELECT *, greatest(0, least(usable, coalesce(reach, 0) - before)) AS used FROM lined_up
        LEFT JOIN (SELECT source, max(stop) AS reach FROM stretches GROUP BY source) USING (source))
    WHERE used < tokens"""

_COUNTS = """
    SELECT item, source, side, count(*) FILTER ("offset" = 0), sum(length) FROM (
        SELECT 'mixed' AS item, source, side, "offset", length FROM parts
        UNION ALL SELECT 'repeated', source, '', "offset", length FROM parts WHERE is_repeat
        UNION ALL SELECT reason, source, '', "offset", length FROM left_out
        UNION ALL SELECT 'available', source, '', 0, usable FROM lined_up)
    GROUP BY ALL"""


class Mixer:
    """The steps of mixing. Call the methods in the order in which they are defined."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def sort_out(self, sources: Sequence[str], rates: Sequence[float], dedup: bool) -> None:
        """Give each document a side, or a reason to be dropped.

        The connection must have `documents`, `held_out`, `near_duplicates` and `found_leaks`.
        """
        self._connection.execute("CREATE TEMP TABLE leaks AS FROM found_leaks")
        self._connection.execute(_SORT_OUT, {"sources": list(sources), "dedup": dedup})
        self._connection.execute(_DROP_LEAKS)
        self._connection.execute(
            _DROP_NEAR_DUPLICATES, {"sources": list(sources), "rates": list(rates)}
        )

    def line_up(self, longest: int, has_phases: bool) -> Mapping[str, int]:
        """Put the training documents in their mix order, and return each source's tokens."""
        self._connection.execute(_LINE_UP, {"longest": longest, "has_phases": has_phases})
        totals = self._connection.execute("SELECT source, sum(usable) FROM lined_up GROUP BY ALL")
        return dict(totals.fetchall())

    def cut(self, stretches: Sequence[Stretch]) -> None:
        """Lay each side's parts end to end. Without stretches, all training text is `train`."""
        register_rows(self._connection, "stretches", _STRETCHES, stretches)
        self._connection.execute(_CUT_PARTS, {"has_phases": bool(stretches)})
        self._connection.execute(_LEAVE_OUT)

    def counts(self) -> list[tuple[str, str, str, int, int]]:
        """Count the documents and the tokens of each ledger item, by source and side."""
        return self._connection.execute(_COUNTS).fetchall()

    def leaks(self) -> list[tuple[str, int, int]]:
        """Count, for each benchmark, the items that were found and the documents dropped."""
        return self._connection.execute(_BY_BENCHMARK).fetchall()

    def parts(self, side: str) -> Iterator[pa.RecordBatch]:
        return stream(self._connection, "SELECT *, place AS key FROM parts WHERE side = ?", side)

    def held_out_by_source(self) -> dict[str, int]:
        """How many texts were chosen for each set, including those that were later dropped."""
        query = "SELECT source, count(*) FROM held_out GROUP BY source"
        return dict(self._connection.execute(query).fetchall())

    def left_out(self) -> Iterator[pa.RecordBatch]:
        return stream(self._connection, "FROM left_out ORDER BY source, file, ordinal, copy")
