"""Find the documents that are nearly the same as one that is kept, in any source or split.

It takes four passes. Each block is signed; one task pairs the signatures that share a band; each
block confirms its own documents' pairs on their texts; and one task decides who stays.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.checks.near_duplicates import checks
from pretok_assets.engine.database import plain_connection
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.kernels import keys, minhash, pairing
from pretok_assets.kernels.holding import TextTables, Validation
from pretok_assets.kernels.relations import register_rows, register_stream, register_tables
from pretok_assets.kernels.words import Hashes, Words, distinct, text_bytes
from pretok_assets.recipe.model import Recipe, seed_of_test
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, UnitWriter, read_table, runs_of, tables_of
from pretok_assets.store.runs import Run, Runs, read_around, read_range, read_segments
from pretok_assets.store.tables import ORIGIN_NAMES, ORIGIN_SQL, TEXTS
from pretok_assets.store.tokens import as_lists
from pretok_assets.tokenizer.resolve import Vocabulary

_BLOCKS = pa.schema({"block": "string", "block_number": "int64"})


@dataclass(frozen=True)
class Settings:
    threshold: float
    sources: tuple[str, ...]
    validation: Validation
    test_fraction: float
    test_seed: int


@dataclass(frozen=True)
class _Pairing:
    signatures: list[Table]
    texts: TextTables
    blocks: list[str]


@dataclass(frozen=True)
class _Confirming:
    pairs: Run
    blocks: Runs
    number: int


@dataclass(frozen=True)
class _Deciding:
    contenders: list[Table]
    confirmed: list[Table]


def _is_wanted(recipe: Recipe) -> bool:
    return recipe.sample.near_dedup is not None


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    names, share = tuple(s.name for s in recipe.sources), recipe.split.document_fraction
    seed = seed_of_test(recipe) if share else 0
    return Settings(recipe.sample.near_dedup or 1, names, Validation.of(recipe), share, seed)


def _blocks(inputs: Inputs) -> Runs:
    """Numbered in the order of their checksums, which is all that a fingerprint knows of them."""
    blocks = (run for run in runs_of(inputs.manifests["sampled_subset"]) if run.records)
    return Runs(tuple(sorted(blocks, key=lambda run: run.data.checksum)))


def _plan_signing(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for block in _blocks(inputs).runs:
        yield Unit(0, minhash.rows_per_band(settings.threshold), block, block.data.size)


def _plan_pairing(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    signatures = tables_of(inputs.manifests[STAGE.name], "signatures")
    texts = settings.validation.tables_in(inputs.manifests["sampled_subset"])
    blocks = [block.data.checksum for block in _blocks(inputs).runs]
    yield Unit(0, settings, _Pairing(signatures, texts, blocks))


def _plan_confirming(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    (pairs,), blocks = runs_of(inputs.manifests[STAGE.name]), _blocks(inputs)
    for number, block in enumerate(blocks.runs if pairs.records else ()):
        yield Unit(0, settings.threshold, _Confirming(pairs, blocks, number), block.data.size)


def _plan_deciding(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    own = inputs.manifests[STAGE.name]
    yield Unit(0, None, _Deciding(tables_of(own, "contenders"), tables_of(own, "confirmed")))


def _make(settings: Any, inputs: Any, writer: UnitWriter) -> None:
    passes: dict[type, Any] = {
        Run: _sign,
        _Pairing: _pair,
        _Confirming: _confirm,
        _Deciding: _decide,
    }
    passes[type(inputs)](settings, inputs, writer)


def _sign(rows_per_band: int, block: Run, writer: UnitWriter) -> None:
    def signed(texts: pa.RecordBatch) -> pa.RecordBatch:
        long_enough, bins = minhash.signatures(Words.of(text_bytes(texts)))
        chosen = texts.select(["key", *ORIGIN_NAMES]).take(long_enough)
        columns = {name: chosen[name] for name in ORIGIN_NAMES}
        columns |= {"block": pa.repeat(block.data.checksum, len(bins)), "position": chosen["key"]}
        matrices = {"bands": minhash.bands(bins, rows_per_band), "sketch": minhash.sketches(bins)}
        for name, matrix in matrices.items():
            columns[name] = as_lists(matrix.ravel(), np.full(len(bins), matrix.shape[1]))
        return pa.record_batch(columns)

    writer.table("signatures", map(signed, read_segments(writer.store, block, TEXTS)))


def _pair(settings: Settings, tables: _Pairing, writer: UnitWriter) -> None:
    store, bands = writer.store, minhash.BINS // minhash.rows_per_band(settings.threshold)

    def flat() -> Iterator[pa.RecordBatch]:
        for table in tables.signatures:
            for batch in filter(len, read_table(store, table).to_batches()):
                identities = keys.Identities(0, keys.text_words(batch), ())
                is_test = identities.held_out(settings.test_fraction, settings.test_seed)
                yield pairing.flattened(batch).append_column("is_test", pa.array(is_test))

    with plain_connection() as connection:
        settings.validation.choose(connection, store, tables.texts)
        schema = pairing.flat_schema(bands)
        register_stream(connection, "signatures", schema, flat(), store, tables.signatures)
        register_rows(connection, "blocks", _BLOCKS, ((b, n) for n, b in enumerate(tables.blocks)))
        pairing.suggest_pairs(connection, list(settings.sources), bands, settings.threshold)
        writer.table("contenders", pairing.contenders(connection))
        with writer.run(pairing.PAIRS) as run:
            for batch in pairing.pairs(connection):
                run.write(batch)


def _confirm(threshold: float, task: _Confirming, writer: UnitWriter) -> None:
    """Memory: the 5-grams of this block's documents that have a pair, and one other segment's."""
    own = task.number << 32, (task.number + 1) << 32
    if not (batches := list(read_range(writer.store, task.pairs, pairing.PAIRS, *own))):
        return
    pairs = pa.concat_batches(batches).sort_by([("earlier_key", "ascending"), ("key", "ascending")])
    later, earlier = pairs["key"].to_numpy(), pairs["earlier_key"].to_numpy()
    shingles = dict(_shingle_sets(writer.store, task.blocks, later))
    others = _shingle_sets(writer.store, task.blocks, earlier)
    scores, (key, other) = np.empty(len(pairs)), next(others)
    for number, (own_key, wanted) in enumerate(zip(later.tolist(), earlier.tolist(), strict=True)):
        if wanted != key:
            key, other = next(others)
        scores[number] = minhash.similarity(other, shingles[own_key])
    confirmed = pairs.append_column("similarity", pa.array(scores)).filter(scores >= threshold)
    writer.table("confirmed", [confirmed])


def _shingle_sets(store: Store, blocks: Runs, wanted: Hashes) -> Iterator[tuple[int, Hashes]]:
    """Of each document that these keys name, in their order."""
    ordered = distinct(wanted)
    for number in distinct(ordered >> 32).tolist():
        start, stop = ordered.searchsorted(np.array([number, number + 1], np.uint64) << 32)
        positions = ordered[start:stop] & (2**32 - 1)
        for some, segments in read_around(store, blocks.runs[number], TEXTS, positions):
            for segment in segments:
                texts = segment.filter(np.isin(segment["key"].to_numpy(), positions[some]))
                found = (texts["key"].to_numpy() + (number << 32)).tolist()
                if found:
                    sets = minhash.shingle_sets(Words.of(text_bytes(texts)))
                    yield from zip(found, sets, strict=True)


def _decide(settings: None, tables: _Deciding, writer: UnitWriter) -> None:
    store = writer.store
    with plain_connection() as connection:
        register_tables(connection, "listed", pairing.CONTENDERS, store, tables.contenders)
        register_tables(connection, "confirmed", pairing.CONFIRMED, store, tables.confirmed)
        writer.table("near_duplicates", pairing.decide(connection, store.scratch()))


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return pairing.NEAR_DUPLICATES


_KEPT_SQL = ", ".join(f"kept_{name}" for name in ORIGIN_SQL.split(", "))
STAGE = Stage(
    name="near_duplicates",
    description="Each document that is nearly the same as one that is kept. Shard 0 holds it all.",
    version=1,
    inputs={"sampled_subset": "all shards"},
    is_wanted=_is_wanted,
    settings=_settings,
    plan=_plan_signing,
    later_plans=(_plan_pairing, _plan_confirming, _plan_deciding),
    make=_make,
    checks=checks,
    columns=_columns,
    meanings={
        "block": "The checksum of the block of `sampled_subset` that holds the text.",
        "position": "The text's place in that block.",
        "similarity": "The exact Jaccard similarity of its word 5-grams to the kept document's.",
    },
    tables={
        "signatures": pairing.SIGNATURES,
        "contenders": pairing.CONTENDERS,
        "confirmed": pairing.CONFIRMED,
        "near_duplicates": pairing.NEAR_DUPLICATES,
    },
    views={
        "near_duplicates": f"SELECT {ORIGIN_SQL}, {_KEPT_SQL}, similarity FROM _near_duplicates"
    },
)
