"""Drop or keep each document in a range of keys, and write this range's part of each lineup.

This is the reading half of the exchange. Every sort breaks ties by the document's origin, so no
decision depends on how the work was divided.
Memory: DuckDB's, which spills to disk.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.engine.relations import load_batches, plain_connection, stream
from pretok_assets.mix.gathering import GATHERED
from pretok_assets.mix.lineups import LINEUP, label_of
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run, read_range

TO_SCORE = "to_score"

# Two validation sets may hold the same text, so a set's document yields only to one of its source.
_DROP_COPIES = """
    WITH compared AS (
        SELECT rowid AS row, is_whole, held_in, lag(source) OVER same_text AS source_before,
               coalesce(source_before = source, false) AS is_again_in_source,
               first(format('the same text as {}: {}, line {}', source, file, line))
                   OVER same_text AS kept
        FROM documents WHERE $dedup OR held_in IS NOT NULL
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

_VIEWS = """
    CREATE TEMP VIEW kept AS
    SELECT *, if(split = 'train', least(tokens, getvariable('longest')), tokens) AS length
    FROM documents WHERE reason IS NULL
        AND NOT (split = 'train' AND list_contains(getvariable('scored'), source));
    CREATE TEMP VIEW dropped AS
    SELECT *, 0 AS "offset", tokens AS length FROM documents WHERE reason IS NOT NULL
    UNION ALL SELECT * REPLACE ('truncated' AS reason), tokens - length FROM kept
    WHERE length < tokens"""
_COUNTS = """
    SELECT 'available', source, split, count(*), sum(length) FROM kept GROUP BY ALL
    UNION ALL SELECT reason, source, '', count(*) FILTER ("offset" = 0), sum(length) FROM dropped
    GROUP BY ALL ORDER BY ALL"""
_LINE_UP = "FROM kept WHERE source = ? AND split = ? ORDER BY key, text_hash, file, ordinal"
_TO_SCORE = """
    FROM documents WHERE source = ? AND split = 'train' AND reason IS NULL
    ORDER BY key, file, ordinal"""


class KeyRange(NamedTuple):
    runs: Paged[Run]
    start: int
    stop: int

    def read(self, store: Store) -> Iterator[pa.RecordBatch]:
        def read_run(run: Run) -> list[pa.RecordBatch]:
            return list(read_range(store, run, GATHERED, self.start, self.stop))

        return (batch for some in store.each(read_run, self.runs) for batch in some)


@dataclass(frozen=True)
class Sorting:
    dedup: bool
    sources: tuple[str, ...]
    """If two documents have the same text, the earlier source's is kept."""
    longest: int | None
    """How many tokens of a training document can be used."""
    scored: tuple[str, ...]
    """The sources whose training documents wait for their `repeat` expression, each in a run."""

    def write(self, keys: KeyRange, writer: UnitWriter) -> None:
        with plain_connection() as connection:
            load_batches(connection, "documents", GATHERED, keys.read(writer.store))
            connection.execute(_DROP_COPIES, {"sources": list(self.sources), "dedup": self.dedup})
            connection.execute("SET VARIABLE longest = ?::BIGINT", [self.longest])
            connection.execute("SET VARIABLE scored = ?::VARCHAR[]", [list(self.scored)])
            connection.execute(_VIEWS)
            for source in self.scored:
                with writer.run(GATHERED, label_of(source, TO_SCORE), compression="lz4") as run:
                    for batch in stream(connection, _TO_SCORE, source):
                        run.write(batch.cast(GATHERED))
            for item, source, split, documents, tokens in connection.execute(_COUNTS).fetchall():
                writer.count("documents", item, documents, source, split)
                writer.count("tokens", item, tokens, source, split)
                if split:
                    _write_lineup(connection, source, split, writer)
            writer.table(
                "dropped", stream(connection, "FROM dropped ORDER BY source, file, ordinal")
            )


def _write_lineup(
    connection: DuckDBPyConnection, source: str, split: str, writer: UnitWriter
) -> None:
    tokens = 0
    with writer.run(LINEUP, label_of(source, split), compression="lz4") as run:
        for batch in stream(connection, _LINE_UP, source, split, rows=writer.sizes.batch_documents):
            lengths = batch["length"].to_numpy()
            columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                "key": tokens + np.cumsum(lengths) - lengths,
                "rank": run.records + np.arange(len(batch)),
            }
            run.write(pa.record_batch(columns).select(LINEUP.names).cast(LINEUP))
            tokens += lengths.sum()
