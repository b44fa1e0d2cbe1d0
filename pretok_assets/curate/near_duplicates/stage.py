"""Find the documents that are nearly the same as one that is kept, in any source or split.

It takes two passes. The first computes MinHash signatures for each block. The second is a single
task, because whether a document is kept depends on which of the earlier ones were kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.curate.near_duplicates import minhash, pairing
from pretok_assets.curate.near_duplicates.checks.pairs import (
    checks,
    decision_checks,
    published_checks,
)
from pretok_assets.curate.near_duplicates.shingles import Shingles
from pretok_assets.curate.words import WordHashes, text_bytes
from pretok_assets.engine import keys
from pretok_assets.engine.relations import load_batches, plain_connection, register_rows, stream
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.mix.drops import DROP_LIST, history_runs, load_history, write_drop_list
from pretok_assets.mix.validation import TextTable, Validation, reading_history
from pretok_assets.recipe.model import Recipe, seed_of_test
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import Table, UnitWriter, runs_of, tables_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import ORIGIN_NAMES, ORIGIN_SQL, RESERVE, TEXTS, gists_of
from pretok_assets.store.tokens import as_lists
from pretok_assets.tokenizer.resolve import Vocabulary

_BLOCKS = pa.schema({"block": "string", "block_number": "int64", "is_reserve": "bool"})
_REASON = LedgerItem("near_duplicate", "drops", "near-duplicates")
_WITH_EVIDENCE = """
    SELECT *, format('a similarity of {:.2f} to {}: {}, line {}',
                     similarity, kept_source, kept_file, kept_line) AS evidence
    FROM dropped WHERE block = ?"""


@dataclass(frozen=True)
class Settings:
    threshold: float
    sources: tuple[str, ...]
    validation: Validation
    test_fraction: float
    test_seed: int


@dataclass(frozen=True)
class _Signed:
    signatures: Paged[Table]
    texts: Paged[TextTable]
    blocks: Paged[Run]
    history: Paged[Run]


def _is_wanted(recipe: Recipe) -> bool:
    return recipe.sample.near_dedup is not None


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    names, share = keys.by_precedence(recipe), recipe.split.document_fraction
    seed = seed_of_test(recipe) if share else 0
    return Settings(recipe.sample.near_dedup or 1, names, Validation.of(recipe), share, seed)


def _blocks(inputs: Inputs) -> Iterator[Run]:
    return (run for run in runs_of(inputs.manifests["sampled_subset"]) if run.records)


def _plan_signing(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for block in _blocks(inputs):
        yield Unit(0, minhash.rows_per_band(settings.threshold), block, block.data.size)


def _plan_deciding(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    signatures = inputs.scratch.paged(tables_of(inputs.manifests[STAGE.name], "signatures"))
    texts = inputs.scratch.paged(settings.validation.tables_in(inputs))
    blocks = inputs.scratch.paged(_blocks(inputs))
    yield Unit(0, settings, _Signed(signatures, texts, blocks, history_runs(inputs)), make=_decide)


def _sign(rows_per_band: int, block: Run, writer: UnitWriter) -> None:
    def signed(texts: pa.RecordBatch) -> pa.RecordBatch:
        long_enough, bins, sums = minhash.signatures(WordHashes.of(text_bytes(gists_of(texts))))
        chosen = texts.select(["key", *ORIGIN_NAMES]).take(long_enough)
        columns = {name: chosen[name] for name in ORIGIN_NAMES}
        columns |= {"block": pa.repeat(block.data.checksum, len(bins)), "position": chosen["key"]}
        bands = minhash.bands(bins, rows_per_band)
        columns["bands"] = as_lists(bands.ravel(), np.full(len(bins), bands.shape[1]))
        columns["sketch"] = pa.array(minhash.sketches(bins), pa.binary())
        return pa.record_batch(columns | {"sum": sums})

    writer.table("signatures", map(signed, read_segments(writer.store, block, TEXTS)))


def _decide(settings: Settings, signed: _Signed, writer: UnitWriter) -> None:
    store, bands = writer.store, minhash.BINS // minhash.rows_per_band(settings.threshold)

    def flat() -> Iterator[pa.RecordBatch]:
        for table in signed.signatures:
            content = pq.ParquetFile(pa.BufferReader(store.read_intact(table.file)))
            for batch in filter(len, content.iter_batches(2**13, use_threads=False)):
                is_test = keys.is_test(batch, settings.test_fraction, settings.test_seed)
                yield pairing.flattened(batch, is_test)

    with plain_connection() as connection:
        settings.validation.choose(connection, store, signed.texts, signed.history)
        load_history(connection, "earlier", store, signed.history, pairing.EARLIER)
        # Number the blocks by checksum, because the fingerprint knows nothing else about them.
        blocks = tuple(sorted(signed.blocks, key=lambda run: run.data.checksum))
        load_batches(connection, "documents", pairing.flat_schema(bands), flat())
        numbers = ((run.data.checksum, n, run.side == RESERVE) for n, run in enumerate(blocks))
        register_rows(connection, "blocks", _BLOCKS, numbers)
        pairing.find_shared_bands(connection, list(settings.sources), bands)
        shingles = Shingles(store, blocks)
        pairing.decide(connection, settings.threshold, shingles.of, store.scratch())
        writer.table("near_duplicates", stream(connection, "FROM dropped"))
        for block in blocks:
            listed = stream(connection, _WITH_EVIDENCE, block.data.checksum)
            write_drop_list(writer, block, listed, _REASON)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return pairing.NEAR_DUPLICATES


_KEPT_SQL = ", ".join(f"kept_{name}" for name in ORIGIN_SQL.split(", "))
STAGE = Stage(
    name="near_duplicates",
    description="The documents to drop as near-duplicates, each with the kept document that it "
    "resembles. All of them are in shard 0.",
    version=6,
    inputs={"sampled_subset": "all shards"},
    is_wanted=_is_wanted,
    completed=reading_history,
    settings=_settings,
    plan=_plan_signing,
    later_plans=(_plan_deciding,),
    make=_sign,
    checks=checks,
    later_checks={"mixed": decision_checks, "train_test_split": published_checks},
    drops=_REASON,
    columns=_columns,
    meanings={
        "block": "The checksum of the block of `sampled_subset` that holds the text.",
        "position": "The text's position in that block.",
        "similarity": "The exact Jaccard similarity of its word 5-grams to the kept document's.",
    },
    tables={
        "signatures": pairing.SIGNATURES,
        "near_duplicates": pairing.NEAR_DUPLICATES,
        "drop_list": DROP_LIST,
    },
    views={
        "near_duplicates": f"SELECT {ORIGIN_SQL}, {_KEPT_SQL}, similarity FROM _near_duplicates"
    },
)
