"""Drop or keep each document in a range of keys, and write this range's part of each lineup.

This is the reading half of the exchange. Every sort breaks ties by the document's origin, so no
decision depends on how the work was divided.
Memory: DuckDB's, which spills to disk.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.engine.relations import load_batches, plain_connection, stream, write_results
from pretok_assets.mix.gathering import GATHERED
from pretok_assets.mix.lineups import LINED_UP, LINEUP, label_of
from pretok_assets.mix.ranges import KeyRange
from pretok_assets.store.manifests import UnitWriter

TO_SCORE = "to_score"

# Two validation sets may hold the same text, so a set's document yields only to one of its source.
_DROP_COPIES = """
    WITH compared AS (
        SELECT rowid AS row, is_whole, held_in, lag(source) OVER same_text AS source_before,
               coalesce(source_before = source, false) AS is_again_in_source,
               first(format('the same text as {}: {}, line {}', source, file, line))
                   OVER same_text AS kept
        FROM documents WHERE split IS NOT NULL AND ($dedup OR held_in IS NOT NULL)
        WINDOW same_text AS (
            PARTITION BY text_hash ORDER BY list_position($sources, source), file, ordinal)),
    copies AS (
        SELECT *, CASE
            WHEN $dedup AND is_again_in_source THEN 'duplicate'
            WHEN is_whole OR is_whole IS NOT NULL AND NOT is_again_in_source THEN NULL
            WHEN held_in IS NOT NULL THEN 'held_out'
            WHEN source_before IS NOT NULL THEN 'duplicate' END AS why
        FROM compared)
    UPDATE documents SET reason = why,
        evidence = if(why = 'duplicate', kept, 'the same text is in ' || copies.held_in)
    FROM copies WHERE documents.rowid = row AND why IS NOT NULL"""

# A pass uses up one sighting for each of a document's copies. `pass` is the first that is left.
_VIEWS = """
    CREATE TEMP VIEW kept AS
    SELECT *, rowid AS row,
           if(split = 'train' AND getvariable('truncates'), least(tokens, getvariable('longest')),
              tokens) AS length
    FROM documents WHERE reason IS NULL
        AND NOT (split = 'train' AND list_contains(getvariable('scored'), source));
    CREATE TEMP TABLE stretches AS
    SELECT row, source, start, least(stop, length) AS stop,
           (times + copies - 1 - copy) // copies AS pass
    FROM (SELECT row, source, length, copy, copies, unnest(seen, recursive := true) FROM kept)
    WHERE start < length;
    CREATE TEMP VIEW dropped AS
    SELECT *, 0 AS "offset", tokens AS length FROM documents WHERE reason IS NOT NULL
    UNION ALL SELECT * EXCLUDE row REPLACE ('truncated' AS reason), tokens - length FROM kept
    WHERE length < tokens
    UNION ALL SELECT kept.* EXCLUDE (row, length) REPLACE ('seen' AS reason,
        format('the earlier run trained on its tokens {} to {}', start, stop - 1) AS evidence),
        start, stop - start
    FROM kept JOIN stretches USING (row) WHERE pass > 0"""
_COUNTS = """
    SELECT 'available', source, split, count(*), sum(length) FROM kept GROUP BY ALL
    UNION ALL SELECT 'one_copy', source, '', count(*), sum(least(tokens, getvariable('longest')))
    FROM kept WHERE split = 'train' AND copy = 0 GROUP BY ALL
    UNION ALL SELECT reason, source, '', count(*) FILTER ("offset" = 0), sum(length) FROM dropped
    GROUP BY ALL ORDER BY ALL"""
_PASSES = "SELECT 0 UNION SELECT pass FROM stretches WHERE source = ? AND pass < ? ORDER BY 1"
# Neighbouring stretches have as many tokens skipped before them, and become one.
_LINE_UP = """
    WITH parts AS (
        SELECT row, min(start) AS start, max(stop) AS stop FROM (
            SELECT *, stop - sum(stop - start) OVER (PARTITION BY row ORDER BY start) AS skipped
            FROM stretches WHERE source = $1 AND pass <= $3)
        GROUP BY row, skipped)
    SELECT kept.* EXCLUDE seen REPLACE (coalesce(stop - start, length) AS length),
           coalesce(start, 0) AS "offset"
    FROM kept LEFT JOIN parts USING (row)
    WHERE source = $1 AND split = $2 AND (seen IS NULL OR start IS NOT NULL)
    ORDER BY key, text_hash, file, ordinal, copy, start"""
_TO_SCORE = """
    FROM documents WHERE source = ? AND split = 'train' AND reason IS NULL
    ORDER BY key, file, ordinal"""


@dataclass(frozen=True)
class Sorting:
    dedup: bool
    sources: tuple[str, ...]
    """If two documents have the same text, the earlier source's is kept."""
    longest: int | None
    """How many tokens of a training document can be used."""
    truncates: bool
    """Whether the rest is dropped here, as it must be to count out tokens, or left to `packed`."""
    scored: tuple[str, ...]
    """The sources whose training documents wait for their `repeat` expression, each in a run."""
    passes: int
    """How many passes over a source this dataset and the earlier run may make, or 0 without one."""

    def write(self, keys: KeyRange, writer: UnitWriter) -> None:
        with plain_connection() as connection:
            load_batches(connection, "documents", GATHERED, keys.read(writer.store, GATHERED))
            connection.execute(_DROP_COPIES, {"sources": list(self.sources), "dedup": self.dedup})
            connection.execute("SET VARIABLE longest = ?::BIGINT", [self.longest])
            connection.execute("SET VARIABLE truncates = ?::BOOLEAN", [self.truncates])
            connection.execute("SET VARIABLE scored = ?::VARCHAR[]", [list(self.scored)])
            connection.execute(_VIEWS)
            for source in self.scored:
                to_score = stream(connection, _TO_SCORE, source)
                write_results(writer, GATHERED, label_of(source, TO_SCORE), to_score)
            for item, source, split, documents, tokens in connection.execute(_COUNTS).fetchall():
                writer.count("documents", item, documents, source, split)
                writer.count("tokens", item, tokens, source, split)
                of_passes = [source, self.passes if split == "train" else 0]
                for (number,) in connection.execute(_PASSES, of_passes).fetchall() if split else ():
                    _write_pass(connection, source, split, number, writer)
            in_order = 'FROM dropped ORDER BY source, file, ordinal, copy, "offset"'
            writer.table("dropped", stream(connection, in_order))


def _write_pass(
    connection: DuckDBPyConnection, source: str, split: str, number: int, writer: UnitWriter
) -> None:
    tokens, documents, rows = 0, 0, writer.sizes.batch_documents
    with writer.run(LINEUP, label_of(source, split, number), compression="lz4") as run:
        for batch in stream(connection, _LINE_UP, source, split, number, rows=rows):
            lengths, begins = batch["length"].to_numpy(), batch["offset"].to_numpy() == 0
            columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                "key": tokens + np.cumsum(lengths) - lengths,
                "rank": documents + np.cumsum(begins),
            }
            run.write(pa.record_batch(columns).select(LINEUP.names).cast(LINEUP))
            tokens, documents = tokens + lengths.sum(), documents + begins.sum()
    writer.count("documents", f"{LINED_UP}_{number}", documents, source, split)
    writer.count("tokens", f"{LINED_UP}_{number}", tokens, source, split)
