"""Gather what is known of the documents of some blocks, and write it as one run in key order.

This is the writing half of an exchange. Documents that must be compared get the same key: with
`dedup` all equal texts, and otherwise only the copies of a validation text. If any stage has listed
texts, the documents first meet those lists in an exchange by text.
Memory: DuckDB's, which spills to disk. Every task reads all the hashes of the validation texts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.engine import keys
from pretok_assets.engine.relations import (
    load_batches,
    load_tables,
    plain_connection,
    stream,
    write_results,
)
from pretok_assets.mix.drops import BY_TEXT, DROP_LIST
from pretok_assets.mix.lineups import COPY
from pretok_assets.mix.ranges import KeyRange
from pretok_assets.mix.validation import HELD_OUT
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, UnitWriter, read_table
from pretok_assets.store.paged import Paged
from pretok_assets.store.tables import KEY, ORIGIN, ORIGIN_NAMES, integers

TO_MATCH = "to_match"
_DOCUMENT = [
    KEY,
    *ORIGIN,
    ("run", pa.string()),
    *integers("number", "tokens"),
    ("fields", pa.string()),
]
_FLAGS = [(name, pa.bool_()) for name in ("is_test", "is_reserve")]
_DRAWN = pa.schema([*_DOCUMENT, ("own_key", pa.uint64()), *_FLAGS])
"""Here `key` is the text's."""
_WHY = pa.struct({"reason": pa.string(), "evidence": pa.string()})
_LISTED = pa.schema([*_DRAWN, ("in_train", _WHY), ("in_held_out", _WHY)])
_MARKS = [(name, pa.string()) for name in ("split", "held_in", "reason", "evidence")]
_SEEN = ("seen", pa.list_(pa.struct(integers("start", "stop", "times"))))
GATHERED = pa.schema([*_DOCUMENT, *_MARKS, ("is_whole", pa.bool_()), *COPY, _SEEN])
"""`held_in` is a validation set that has the document's text. `is_whole` is set only if the set of
the document's own source has it. A document without a `split` is dropped whatever its duplicates
are. `fields` are those that a `repeat` expression needs. `seen` covers the whole text, if the
earlier run trained on any of it."""

_WITH_DROP_LISTS = """
    CREATE TEMP VIEW documents AS FROM drawn LEFT JOIN (
        SELECT source, file, ordinal, min({'reason': reason, 'evidence': evidence}) AS in_train,
               min({'reason': reason, 'evidence': evidence}) FILTER (NOT spares_held_out)
                   AS in_held_out
        FROM drop_lists GROUP BY ALL) USING (source, file, ordinal)"""
_BY_TEXT_KEY = "FROM documents ORDER BY key, source, file, ordinal"

# Each stretch that was trained on adds 1 where it begins, and takes 1 off where it ends.
_MATCH = """
    CREATE TEMP TABLE trained AS
    WITH edges AS (
        SELECT text_hash, unnest([0, document_offset, document_offset + length]) AS start,
               unnest([0, 1, -1]) AS change
        FROM seen_texts WHERE split = 'train'),
    stretches AS (
        SELECT text_hash, start, lead(start, 1, 1::BIGINT << 31) OVER along AS stop,
               sum(sum(change)) OVER along::BIGINT AS times
        FROM edges GROUP BY text_hash, start HAVING sum(change) <> 0 OR start = 0
        WINDOW along AS (PARTITION BY text_hash ORDER BY start))
    SELECT text_hash, list({'start': start, 'stop': stop, 'times': times}) AS seen
    FROM stretches GROUP BY text_hash;
    CREATE TEMP VIEW matched AS SELECT * REPLACE (if(
        seen IS NULL OR NOT list_contains(getvariable('seen_whole'), source), seen,
        [{'start': 0, 'stop': 1::BIGINT << 31, 'times': list_max([s.times FOR s IN seen])}]
    ) AS seen)
    FROM documents LEFT JOIN trained USING (text_hash)
    LEFT JOIN (
        SELECT text_hash, min(split) AS was_in FROM seen_texts WHERE split <> 'train' GROUP BY 1)
        USING (text_hash)
    LEFT JOIN (
        SELECT text_hash, min({'reason': reason, 'evidence': evidence}) AS listed
        FROM dropped_texts GROUP BY 1) USING (text_hash);
    CREATE TEMP VIEW still_held_out AS FROM held_out ANTI JOIN trained USING (text_hash)"""
_UNMATCHED = """
    CREATE TEMP VIEW still_held_out AS FROM held_out;
    CREATE TEMP VIEW matched AS
    SELECT *, NULL AS seen, NULL::VARCHAR AS was_in, NULL AS listed FROM documents"""

# A validation text's key depends on no seed, so a set has the same rows under any seed.
_PLACE = """
    WITH placed AS (
        SELECT *, coalesce(side, if(
            seen IS NULL AND (is_test OR was_in = 'test' AND getvariable('has_test')),
            'test', 'train')) AS place,
        CASE WHEN listed IS NOT NULL THEN listed
            WHEN tokens > getvariable('longest') AND list_contains(getvariable('masked'), source)
                AND (side IS NOT NULL OR NOT is_reserve)
                THEN {'reason': 'too_long', 'evidence': 'a length of ' || tokens}
            WHEN side IS NOT NULL THEN NULL
            WHEN is_reserve THEN {'reason': 'not_sampled', 'evidence': 'no validation set took it'}
            WHEN source IN (SELECT source FROM held_out WHERE is_whole)
                THEN {'reason': 'seen', 'evidence': 'the earlier run trained on it'}
            WHEN was_in <> place
                THEN {'reason': 'held_out', 'evidence': 'the earlier dataset has it in ' || was_in}
        END AS settled
        FROM matched LEFT JOIN still_held_out USING (source, text_hash) LEFT JOIN (
            SELECT text_hash, min(side) AS held_in FROM still_held_out GROUP BY 1)
            USING (text_hash))
    SELECT * REPLACE (if(held_in IS NULL, own_key, key) AS key), 0 AS copy, 1 AS copies,
           if(settled IS NULL, place, NULL) AS split,
           unnest(coalesce(settled, if(place = 'train', in_train, in_held_out)))
    FROM placed ORDER BY key, source, file, ordinal"""


class TokenizedBlock(NamedTuple):
    run: str
    """The checksum of its run in `tokenized`."""
    documents: Table
    drop_lists: list[Table]
    fields: list[Table]
    """At most one, with a row for each position in the block."""
    is_reserve: bool


@dataclass(frozen=True)
class Gathering:
    test_fraction: float
    test_seed: int
    masked: tuple[str, ...]
    """The sources whose documents are never cut, and are dropped if they are over `longest`."""
    longest: int
    seen_whole: tuple[str, ...]
    """The sources in which a text counts as seen if any of it was. `fim` changes the offsets."""
    held_out: tuple[Table, ...] = ()
    matches: bool = False
    """Whether there are lists of texts, which the documents must meet before they are placed."""

    def write(self, blocks: Paged[TokenizedBlock], writer: UnitWriter) -> None:
        store, lists = writer.store, (table for block in blocks for table in block.drop_lists)
        with plain_connection() as connection:
            load_batches(connection, "drawn", _DRAWN, self._drawn(store, blocks))
            load_tables(connection, "drop_lists", DROP_LIST, store, lists)
            connection.execute(_WITH_DROP_LISTS)
            if self.matches:
                by_text = stream(connection, _BY_TEXT_KEY, rows=writer.sizes.batch_documents)
                write_results(writer, _LISTED, TO_MATCH, by_text)
            else:
                self._place(connection, _UNMATCHED, writer)

    def write_matched(self, texts: KeyRange, writer: UnitWriter) -> None:
        with plain_connection() as connection:
            documents = texts.read(writer.store, _LISTED, TO_MATCH)
            load_batches(connection, "documents", _LISTED, documents)
            for side, schema in BY_TEXT.items():
                load_batches(connection, side, schema, texts.read(writer.store, schema, side))
            self._place(connection, _MATCH, writer)

    def _place(self, connection: DuckDBPyConnection, matching: str, writer: UnitWriter) -> None:
        load_tables(connection, "held_out", HELD_OUT, writer.store, self.held_out)
        connection.execute("SET VARIABLE has_test = ?", [self.test_fraction > 0])
        connection.execute("SET VARIABLE longest = ?", [self.longest])
        connection.execute("SET VARIABLE masked = ?::VARCHAR[]", [list(self.masked)])
        connection.execute("SET VARIABLE seen_whole = ?::VARCHAR[]", [list(self.seen_whole)])
        connection.execute(matching)
        placed = stream(connection, _PLACE, rows=writer.sizes.batch_documents)
        write_results(writer, GATHERED, "", placed)

    def _drawn(self, store: Store, blocks: Paged[TokenizedBlock]) -> Iterator[pa.RecordBatch]:
        def read(block: TokenizedBlock) -> pa.Table:
            table = read_table(
                store, block.documents, ["key", *ORIGIN_NAMES, "number", "tokens", "position"]
            ).rename_columns({"key": "own_key"})
            fields = [read_table(store, each)[0].take(table["position"]) for each in block.fields]
            table = table.append_column("fields", fields[0] if fields else pa.nulls(len(table)))
            table = table.append_column("is_reserve", pa.repeat(block.is_reserve, len(table)))
            return table.append_column("run", pa.repeat(block.run, len(table)))

        for batch in (batch for table in store.each(read, blocks) for batch in table.to_batches()):
            is_test = keys.is_test(batch, self.test_fraction, self.test_seed)
            yield batch.append_column("key", pa.array(keys.text_keys(batch))).append_column(
                "is_test", pa.array(is_test)
            )
