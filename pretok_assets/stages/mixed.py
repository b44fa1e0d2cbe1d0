"""Assign each document to a validation set, the test split or the phases, or record why not.

Only these decisions are written, as a run of parts for each side. `packed` then fetches the tokens,
once for each epoch.
Cost: every decision depends on all sources, so this is one task.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.checks import contamination, near_duplicates
from pretok_assets.engine.check import Check
from pretok_assets.engine.database import plain_connection
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.errors import InputError
from pretok_assets.kernels import keys
from pretok_assets.kernels.holding import TextTables, Validation
from pretok_assets.kernels.mixing import DOCUMENT_DRAWS, Mixer
from pretok_assets.kernels.pairing import NEAR_DUPLICATES
from pretok_assets.kernels.parts import PARTS
from pretok_assets.kernels.quotas import Quotas, quotas_of, shortages, stretches
from pretok_assets.kernels.relations import register_stream, register_tables
from pretok_assets.recipe.model import Pack, Recipe
from pretok_assets.recipe.sides import is_mixed, sides_of
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import Item, named
from pretok_assets.store.manifests import Table, UnitWriter, read_table, tables_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.tables import LEAKS, ORIGIN, ORIGIN_SQL, integers
from pretok_assets.tokenizer.resolve import Vocabulary

_Counts = list[tuple[str, str, str, int, int]]


@dataclass(frozen=True)
class Settings:
    max_epochs: dict[str, float]
    sources: tuple[str, ...]
    """In the recipe's order. If two documents have the same text, the earlier source's is kept."""
    rates: tuple[float, ...]
    dedup: bool
    sides: tuple[str, ...]
    quotas: Quotas
    validation: Validation
    pack: Pack


@dataclass(frozen=True)
class _Tables:
    texts: TextTables
    documents: Paged[tuple[str, Table]]
    """Each table of documents, after the checksum of the `tokenized` run that it describes."""
    near_duplicates: Paged[Table]
    leaks: Paged[Table]


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    return Settings(
        max_epochs={source.name: source.max_epochs for source in recipe.sources},
        sources=tuple(source.name for source in recipe.sources),
        rates=tuple(max(keys.rate(recipe.sample, source), 1.0) for source in recipe.sources),
        dedup=recipe.sample.dedup,
        sides=sides_of(recipe),
        quotas=quotas_of(recipe),
        validation=Validation.of(recipe),
        pack=recipe.pack,
    )


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    texts, paged = settings.validation.tables_in(inputs), inputs.scratch.paged
    documents = paged(
        (manifest.runs[0].data.checksum, table)
        for manifest in inputs.manifests["tokenized"]
        for table in tables_of([manifest], "documents")
    )
    found = (
        paged(tables_of(inputs.manifests.get(name, []), name))
        for name in ("near_duplicates", "contamination")
    )
    yield Unit(0, settings, _Tables(texts, documents, *found))


def _make(settings: Settings, tables: _Tables, writer: UnitWriter) -> None:
    store, pack, validation = writer.store, settings.pack, settings.validation
    with plain_connection() as connection:
        validation.choose(connection, store, tables.texts)
        documents, read = _documents(store, tables, validation), (t for _, t in tables.documents)
        register_stream(connection, "documents", DOCUMENT_DRAWS, documents, store, read)
        register_tables(
            connection, "near_duplicates", NEAR_DUPLICATES, store, tables.near_duplicates
        )
        register_tables(connection, "found_leaks", LEAKS, store, tables.leaks)
        mixer = Mixer(connection)
        mixer.sort_out(settings.sources, settings.rates, settings.dedup)
        longest = pack.length if pack.mode == "truncate" else 2**31
        available = mixer.line_up(longest, bool(settings.quotas))
        if problems := list(shortages(settings.quotas, available, settings.max_epochs)):
            raise InputError("\n".join(problems))
        mixer.cut(list(stretches(settings.quotas, available)))

        counts = mixer.counts()
        if problems := list(_small_sets(settings, counts, mixer.held_out_by_source())):
            raise InputError("\n".join(problems))
        _count(writer, counts, mixer.leaks())
        for side in settings.sides:
            with writer.run(PARTS, side) as run:
                for parts in mixer.parts(side):
                    run.write(_with_shuffle(parts).select(PARTS.names).cast(PARTS))
        writer.table("left_out", mixer.left_out())


def _count(writer: UnitWriter, counts: _Counts, leaks: list[tuple[str, int, int]]) -> None:
    for item, source, side, documents, tokens in counts:
        writer.count("documents", item, documents, source, side)
        writer.count("tokens", item, tokens, source, side)
    for benchmark, found, dropped in leaks:
        writer.count("items", "found" + named(benchmark), found)
        writer.count("items", "dropped" + named(benchmark), dropped)


def _documents(store: Store, tables: _Tables, validation: Validation) -> Iterator[pa.RecordBatch]:
    for run, table in tables.documents:
        for batch in read_table(store, table).combine_chunks().to_batches():
            key = batch["key"].to_numpy()
            columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                "run": pa.repeat(run, len(batch)),
                "twin": np.arange(len(key)) - key.searchsorted(key),
                "text_draw": validation.draws(batch),
                "mix_draw": keys.draw(0, "mix", key),  # the key already depends on the seed
            }
            yield pa.record_batch(columns, DOCUMENT_DRAWS)


def _with_shuffle(parts: pa.RecordBatch) -> pa.RecordBatch:
    identity = (parts[name].to_numpy().astype(np.uint64) for name in ("turn", "copy", "tie"))
    shuffle = keys.draw(0, "part", *identity)
    return parts.append_column("shuffle", pa.array(shuffle))


def _small_sets(settings: Settings, counts: _Counts, chosen: dict[str, int]) -> Iterator[str]:
    held = {side: (documents, tokens) for _, _, side, documents, tokens in counts}
    length, asked = settings.pack.length, settings.validation.documents
    for source, side, is_whole in settings.validation.sets:
        documents, tokens = held.get(side, (0, 0))
        # A set that was cut to a tenth of its source is no mistake in the recipe. A check names it.
        is_cut = not is_whole and chosen.get(source, 0) < asked
        if is_cut or tokens >= (1 if settings.pack.pads else length):
            continue
        remedy = f"Give {source} more text" if is_whole else "Raise `split.validation_documents`"
        if tokens:
            remedy += f", use `pack.mode: best_fit`, or lower `pack.length` to {tokens:,}"
        yield (
            f"{side} has {documents:,} documents and {tokens:,} tokens, too few for one row of "
            f"{length:,}.\n{remedy}."
        )


def _checks(recipe: Recipe) -> Iterator[Check]:
    yield from contamination.decision_checks(recipe)
    yield from near_duplicates.decision_checks(recipe)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return PARTS


_PART_SQL = f'{ORIGIN_SQL}, copy, "offset" AS document_offset, length'
STAGE = Stage(
    name="mixed",
    description="Which parts of which documents go to each phase and held-out set. It stores only "
    "these decisions, all in shard 0, and no tokens.",
    version=3,
    inputs=dict.fromkeys(
        ("sampled_subset", "tokenized", "near_duplicates", "contamination"), "all shards"
    ),
    is_wanted=is_mixed,
    settings=_settings,
    plan=_plan,
    make=_make,
    checks=_checks,
    columns=_columns,
    meanings={
        "run": "The checksum of the run of `tokenized` that holds the document.",
        "document": "The document's key in that run.",
        "twin": "How many earlier documents in that run have the same key.",
        "offset": "Where the part starts in its document.",
        "length": "The number of tokens in the part.",
        "shuffle": "Decides the part's position in its bucket.",
    },
    tables={
        "left_out": pa.schema(
            [*ORIGIN, ("reason", pa.string()), *integers("copy", "offset", "length")]
        ),
    },
    views={
        "mixed": f"SELECT side, {_PART_SQL} FROM _mixed",
        "left_out": f"SELECT reason, {_PART_SQL} FROM _left_out",
    },
    ledger=(
        Item("tokenized", "receives"),
        Item("repeated", "adds", "added as repeats"),
        Item("duplicate", "drops", "exact duplicates"),
        Item("held_out", "drops", "copies of a validation text"),
        Item("contaminated", "drops", "leaks of a benchmark"),
        Item("near_duplicate", "drops", "near-duplicates"),
        Item("not_mixed", "drops", "not needed by the mix"),
        Item("truncated", "drops", "truncated"),
        Item("mixed", "passes"),
        Item("available", "aside"),
    ),
)
