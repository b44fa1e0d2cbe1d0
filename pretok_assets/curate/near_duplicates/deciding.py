"""Bring the texts of each component to one task, and take its decisions back to the blocks."""

import tempfile
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.curate.near_duplicates import minhash, pairing
from pretok_assets.curate.near_duplicates.components import LABELS, SignedBlock
from pretok_assets.curate.near_duplicates.scratch import Shingles
from pretok_assets.curate.words import WordHashes, text_bytes
from pretok_assets.engine import keys
from pretok_assets.engine.relations import (
    load_batches,
    load_tables,
    plain_connection,
    stream,
    write_results,
)
from pretok_assets.mix.drops import load_history, write_drop_list
from pretok_assets.mix.ranges import KeyRange
from pretok_assets.mix.validation import HELD_OUT
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import Table, UnitWriter
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run, cut, read_around, read_range
from pretok_assets.store.tables import KEY, ORIGIN_NAMES, TEXTS, gists_of

REASON = LedgerItem("near_duplicate", "drops", "near-duplicates")
_LINKED = pa.schema([KEY, *pairing.WHERE, ("text", pa.string())])
"""The key is the component, and the text is the gist."""
_DROPPED = pa.schema([KEY, *pairing.NEAR_DUPLICATES])
_BY_BLOCK = "SELECT hash(block) AS key, * FROM dropped ORDER BY key, block, position"
_WITH_EVIDENCE = """
    SELECT *, format('a similarity of {:.2f} to {}: {}, line {}',
                     similarity, kept_source, kept_file, kept_line) AS evidence
    FROM dropped WHERE block = ? ORDER BY position"""


def write_texts(labels: Run, blocks: Paged[SignedBlock], writer: UnitWriter) -> None:
    """Write the linked documents of some blocks, in runs of about a block's size."""
    held, size = list[pa.RecordBatch](), 0

    def flush() -> None:
        table = pa.Table.from_batches(held, _LINKED).combine_chunks()
        held.clear()
        order = pc.sort_indices(table["key"]).to_numpy()
        sizes = pc.binary_length(table["text"]).to_numpy()[order] + 200
        with writer.run(_LINKED, "linked", compression="lz4") as run:
            for start, stop in pairwise(cut(sizes, writer.sizes.segment_bytes)):
                run.write(*table.take(order[start:stop]).to_batches())

    for block, _, first in sorted(blocks, key=lambda block: block.first):
        own = [*read_range(writer.store, labels, LABELS, first, first + block.records)]
        numbers, components = map(np.asarray, pa.Table.from_batches(own, LABELS).columns)
        positions = numbers - np.uint64(first)
        for some, segments in read_around(writer.store, block, TEXTS, positions) if own else ():
            table = pa.Table.from_batches(segments)
            rows = table["key"].to_numpy().searchsorted(positions[some])
            (texts,) = table.take(rows).combine_chunks().to_batches()
            where = pa.repeat(block.data.checksum, len(rows)), positions[some].astype(np.int64)
            columns = components[some], *texts.select(ORIGIN_NAMES).columns, *where, gists_of(texts)
            held.append(pa.record_batch([*columns], _LINKED))
            if (size := size + held[-1].nbytes) >= writer.sizes.block_bytes:
                flush()
                size = 0
    if held:
        flush()


@dataclass(frozen=True)
class Deciding:
    threshold: float
    sources: tuple[str, ...]
    test_fraction: float
    test_seed: int

    def write(
        self, inputs: tuple[KeyRange, tuple[Table, ...], Paged[Run]], writer: UnitWriter
    ) -> None:
        (components, held_out, history), store = inputs, writer.store
        bands = minhash.BINS // minhash.rows_per_band(self.threshold)
        with plain_connection() as connection, tempfile.TemporaryFile(dir=store.scratch()) as file:
            shingles, schema = Shingles(file), pairing.documents_schema(bands)
            signed = (self._signed(b, shingles, schema) for b in components.read(store, _LINKED))
            load_batches(connection, "documents", schema, signed)
            load_tables(connection, "held_out", HELD_OUT, store, held_out)
            load_history(connection, "earlier", store, history, pairing.EARLIER)
            pairing.find_shared_bands(connection, list(self.sources), bands)
            pairing.decide(connection, self.threshold, shingles.of, store.scratch())
            write_results(writer, _DROPPED, "dropped", stream(connection, _BY_BLOCK))

    def _signed(
        self, linked: pa.RecordBatch, shingles: Shingles, schema: pa.Schema
    ) -> pa.RecordBatch:
        """Signing these few again costs less than storing every document's sketch."""
        texts = text_bytes(linked["text"])
        _, bins, sums = minhash.signatures(WordHashes.of(texts))
        bands = minhash.bands(bins, minhash.rows_per_band(self.threshold))
        is_test = keys.is_test(linked, self.test_fraction, self.test_seed)
        facts = [*map(shingles.add, texts)], minhash.sketches(bins), sums, is_test
        return pa.record_batch([*linked.columns[:-1], *facts, *bands.T], schema)


def write_lists(settings: None, dropped: KeyRange, writer: UnitWriter) -> None:
    with plain_connection() as connection:
        load_batches(connection, "dropped", _DROPPED, dropped.read(writer.store, _DROPPED))
        writer.table("near_duplicates", stream(connection, "FROM dropped ORDER BY block, position"))
        for (block,) in connection.execute(
            "SELECT DISTINCT block FROM dropped ORDER BY 1"
        ).fetchall():
            write_drop_list(writer, block, stream(connection, _WITH_EVIDENCE, block), REASON)
