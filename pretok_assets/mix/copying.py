"""Make the copies that a `repeat` expression asks for, in three passes.

They take the training documents that the first sorting kept, and their result is sorted again. Copy
n has its document's key plus n steps of the golden ratio. So a document's copies lie far apart in
the lineup, and yet any stretch of it holds only a few ranges of each run of `tokenized`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pretok_assets.engine import keys
from pretok_assets.engine.relations import (
    load_batches,
    load_tables,
    plain_connection,
    stream,
    write_results,
)
from pretok_assets.mix import scores
from pretok_assets.mix.gathering import GATHERED
from pretok_assets.mix.ranges import KeyRange
from pretok_assets.recipe.repeat import Repeat
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import Table, UnitWriter
from pretok_assets.store.paged import Paged
from pretok_assets.store.tables import ORIGIN, integers

COPIES = "copies"
NO_COPY = LedgerItem("no_copy", "drops", "given no copy by repeat")
COPY_COUNTS = pa.schema(
    [
        ORIGIN[0],
        *integers("copies", "documents", "tokens"),
        *((name, pa.float64()) for name in ("lowest", "highest")),
    ]
)
"""The documents that have each number of copies, with the range of their scores."""
_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)
_EXPANDED = pa.schema([*GATHERED, ("expected", pa.float64()), ("score", pa.float64())])
_IN_KEY_ORDER = f"""
    SELECT * REPLACE (if(copies = 0, '{NO_COPY.name}', NULL) AS reason,
                      if(copies = 0, format('a repeat of {{:.3g}}', expected), NULL) AS evidence)
    FROM expanded ORDER BY key, file, ordinal, copy"""
_COUNTS = """
    SELECT source, copies, count(*) AS documents, sum(tokens) AS tokens, min(score) AS lowest,
           max(score) AS highest
    FROM expanded WHERE copy = 0 GROUP BY ALL ORDER BY ALL"""
_REPEATED = "SELECT count(*), coalesce(sum(tokens), 0) FROM expanded WHERE copy > 0"


@dataclass(frozen=True)
class Copying:
    source: str
    repeat: Repeat
    seed: int

    def label_of(self, documents: KeyRange) -> str:
        return f"{documents.start}/{self.source}"

    def write_summary(self, documents: KeyRange, writer: UnitWriter) -> None:
        with plain_connection() as connection:
            scores.load_scores(connection, self.repeat, documents.read(writer.store, GATHERED))
            writer.table("scores", stream(connection, "FROM scores"), self.label_of(documents))
            writer.table("score_summary", stream(connection, scores.SUMMARIZE), self.source)

    def join_summaries(self, summaries: Paged[Table], writer: UnitWriter) -> None:
        with plain_connection() as connection:
            load_tables(connection, "scores", scores.SUMMARY, writer.store, summaries)
            writer.table("percentiles", stream(connection, scores.SUMMARIZE), self.source)

    def write_copies(
        self, inputs: tuple[KeyRange, list[Table], list[Table]], writer: UnitWriter
    ) -> None:
        (documents, scored, summary), store = inputs, writer.store
        with plain_connection() as connection:
            load_tables(connection, "scores", scores.SCORES, store, scored)
            load_tables(connection, "summary", scores.SUMMARY, store, summary)
            percentiles = scores.look_up_percentiles(connection, self.repeat)
            expanded = self._expanded(documents.read(store, GATHERED), percentiles)
            load_batches(connection, "expanded", _EXPANDED, expanded)
            copies = stream(connection, _IN_KEY_ORDER, rows=writer.sizes.batch_documents)
            write_results(writer, GATHERED, COPIES, copies)
            writer.table("copy_counts", stream(connection, _COUNTS))
            ((added, tokens),) = connection.execute(_REPEATED).fetchall()
        writer.count("documents", "repeated", added, self.source)
        writer.count("tokens", "repeated", tokens, self.source)

    def _expanded(
        self, documents: Iterator[pa.RecordBatch], percentiles: scores.Floats
    ) -> Iterator[pa.RecordBatch]:
        """A row for each copy, and one for each document that has none."""
        for batch in documents:
            own, percentiles = np.hsplit(percentiles, [len(batch)])
            expected, key = scores.expected_copies(self.repeat, batch, own), batch["key"].to_numpy()
            rounds_up = keys.is_below(keys.draw(self.seed, "repeat", key), expected % 1)
            copies = expected.astype(np.int64) + rounds_up
            taken = np.repeat(np.arange(len(batch)), np.maximum(copies, 1))
            copy = np.arange(len(taken)) - taken.searchsorted(taken)
            moved = key[taken] + copy.astype(np.uint64) * _GOLDEN_STEP
            rows = batch.drop_columns("fields").take(taken)
            columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {
                "key": moved[np.lexsort((moved, taken))],  # so that copy 0 comes first
                "fields": pa.nulls(len(taken)),
                "copy": copy,
                "copies": copies[taken],
                "expected": expected[taken],
                "score": scores.shown_scores(self.repeat, batch, own).take(taken),
            }
            yield pa.record_batch(columns)
