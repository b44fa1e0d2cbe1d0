"""Gather what is known of the documents of some blocks, and write it as one run in key order.

This is the writing half of an exchange. Documents that must be compared get the same key: with
`dedup` all equal texts, and otherwise only the copies of a validation text.
Memory: DuckDB's, which spills to disk. Every task reads all the hashes of the validation texts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from pretok_assets.engine import keys
from pretok_assets.engine.relations import load_batches, load_tables, plain_connection, stream
from pretok_assets.mix.drops import DROP_LIST
from pretok_assets.mix.lineups import COPY
from pretok_assets.mix.validation import HELD_OUT
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, UnitWriter, read_table
from pretok_assets.store.paged import Paged
from pretok_assets.store.tables import KEY, ORIGIN, ORIGIN_NAMES, integers

_DOCUMENT = [
    KEY,
    *ORIGIN,
    ("run", pa.string()),
    *integers("number", "tokens"),
    ("fields", pa.string()),
]
_DRAWN = pa.schema([*_DOCUMENT, ("text_key", pa.uint64()), ("is_test", pa.bool_())])
_MARKS = [(name, pa.string()) for name in ("split", "held_in", "reason", "evidence")]
GATHERED = pa.schema([*_DOCUMENT, *_MARKS, ("is_whole", pa.bool_()), *COPY])
"""`held_in` is a validation set that has the document's text. `is_whole` is set only if the set of
the document's own source has it. `reason` and `evidence` come from a drop list. `fields`
are those that a `repeat` expression needs."""

# A validation text's key depends on no seed, so a set has the same rows under any seed.
_GATHER = """
    WITH listed AS (
        SELECT source, file, ordinal, min({'reason': reason, 'evidence': evidence}) AS in_train,
               min({'reason': reason, 'evidence': evidence}) FILTER (NOT spares_held_out)
                   AS in_held_out
        FROM drop_lists GROUP BY ALL)
    SELECT documents.* REPLACE (if(held_in IS NULL, key, text_key) AS key), held_in, is_whole,
           coalesce(side, if(is_test, 'test', 'train')) AS split, 0 AS copy, 1 AS copies,
           unnest(if(side IS NULL AND NOT is_test, in_train, in_held_out))
    FROM documents LEFT JOIN held_out USING (source, text_hash)
    LEFT JOIN (SELECT text_hash, min(side) AS held_in FROM held_out GROUP BY 1) USING (text_hash)
    LEFT JOIN listed USING (source, file, ordinal)
    ORDER BY key, source, file, ordinal"""


class TokenizedBlock(NamedTuple):
    run: str
    """The checksum of its run in `tokenized`."""
    documents: Table
    drop_lists: list[Table]
    fields: list[Table]
    """At most one, with a row for each position in the block."""


@dataclass(frozen=True)
class Gathering:
    test_fraction: float
    test_seed: int
    held_out: tuple[Table, ...]

    def write(self, blocks: Paged[TokenizedBlock], writer: UnitWriter) -> None:
        store, lists = writer.store, (table for block in blocks for table in block.drop_lists)
        with plain_connection() as connection, writer.run(GATHERED, compression="lz4") as run:
            load_batches(connection, "documents", _DRAWN, self._drawn(store, blocks))
            load_tables(connection, "drop_lists", DROP_LIST, store, lists)
            load_tables(connection, "held_out", HELD_OUT, store, self.held_out)
            for batch in stream(connection, _GATHER, rows=writer.sizes.batch_documents):
                run.write(batch.select(GATHERED.names).cast(GATHERED))

    def _drawn(self, store: Store, blocks: Paged[TokenizedBlock]) -> Iterator[pa.RecordBatch]:
        def read(block: TokenizedBlock) -> pa.Table:
            table = read_table(
                store, block.documents, ["key", *ORIGIN_NAMES, "number", "tokens", "position"]
            )
            fields = [read_table(store, each)[0].take(table["position"]) for each in block.fields]
            table = table.append_column("fields", fields[0] if fields else pa.nulls(len(table)))
            return table.append_column("run", pa.repeat(block.run, len(table)))

        for batch in (batch for table in store.each(read, blocks) for batch in table.to_batches()):
            text_keys = keys.draw(0, "order", *keys.text_words(batch))
            is_test = keys.is_test(batch, self.test_fraction, self.test_seed)
            yield batch.append_column("text_key", pa.array(text_keys)).append_column(
                "is_test", pa.array(is_test)
            )
