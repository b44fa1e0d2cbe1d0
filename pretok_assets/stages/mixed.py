"""Send each document to its validation set, the test split or its phases, or give a reason not to.

Only decisions are written, as a run of parts for each side: `packed` fetches the tokens, once for
each epoch. Cost: every decision depends on all sources, so this is one task.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets.checks.mixed import checks
from pretok_assets.engine.database import plain_connection
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.errors import InputError
from pretok_assets.kernels import keys
from pretok_assets.kernels.mixing import DOCUMENT_DRAWS, TEXT_DRAWS, Mixer
from pretok_assets.kernels.parts import PARTS
from pretok_assets.kernels.quotas import Quotas, quotas_of, shortages, stretches
from pretok_assets.recipe.model import Pack, Recipe
from pretok_assets.recipe.sides import is_mixed, sides_of, validation_sides
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import Item
from pretok_assets.store.manifests import Table, UnitWriter, read_table, tables_of
from pretok_assets.store.tables import ORIGIN, ORIGIN_SQL, integers
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Settings:
    max_epochs: dict[str, float]
    sources: tuple[str, ...]
    """Of two documents with one text, that of the earlier source is kept."""
    dedup: bool
    sides: tuple[str, ...]
    quotas: Quotas
    sets: tuple[tuple[str, str, bool], ...]
    """Each source that has a validation set, its side, and whether that takes the whole source."""
    validation_documents: int
    validation_seed: int
    pack: Pack


@dataclass(frozen=True)
class _Tables:
    texts: list[tuple[str, Table]]
    """Each with its source. These are from before encoding, so that no tokenizer has a say."""
    documents: list[tuple[str, Table]]
    """Each with the checksum of the run that it describes."""


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    whole = {source.name for source in recipe.sources if source.role == "validation"}
    return Settings(
        max_epochs={source.name: source.max_epochs for source in recipe.sources},
        sources=tuple(source.name for source in recipe.sources),
        dedup=recipe.sample.dedup,
        sides=sides_of(recipe),
        quotas=quotas_of(recipe),
        sets=tuple((name, side, name in whole) for name, side in validation_sides(recipe).items()),
        validation_documents=recipe.split.validation_documents,
        validation_seed=recipe.split.seed or 0,
        pack=recipe.pack,
    )


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    validated = {source for source, *_ in settings.sets}
    texts = [
        (source, table)
        for manifest in inputs.manifests["sampled_subset"]
        for table in tables_of([manifest], "text_hashes")
        if (source := manifest.ledger.entries[0].source) in validated
    ]
    documents = [
        (manifest.runs[0].data.checksum, table)
        for manifest in inputs.manifests["tokenized"]
        for table in tables_of([manifest], "documents")
    ]
    yield Unit(0, settings, _Tables(texts, documents))


def _make(settings: Settings, tables: _Tables, writer: UnitWriter) -> None:
    store, pack, seed = writer.store, settings.pack, settings.validation_seed
    with plain_connection() as connection:
        mixer = Mixer(connection)
        # DuckDB would wrap an error that rose while it read, and so hide which file is damaged.
        for _, table in tables.texts + tables.documents:
            store.read_intact(table.file)
        mixer.hold_out(_texts(store, tables, seed), settings.sets, settings.validation_documents)
        mixer.sort_out(_documents(store, tables, seed), settings.sources, settings.dedup)
        longest = pack.length if pack.mode == "truncate" else 2**31
        available = mixer.line_up(longest, bool(settings.quotas))
        if problems := list(shortages(settings.quotas, available, settings.max_epochs)):
            raise InputError("\n".join(problems))
        mixer.cut(list(stretches(settings.quotas, available)))

        counts = mixer.counts()
        if problems := list(_small_sets(settings, counts)):
            raise InputError("\n".join(problems))
        for item, source, side, documents, tokens in counts:
            writer.count("documents", item, documents, source, side)
            writer.count("tokens", item, tokens, source, side)
        for side in settings.sides:
            with writer.run(PARTS, side) as run:
                for parts in mixer.parts(side):
                    run.write(_with_shuffle(parts).select(PARTS.names).cast(PARTS))
        writer.table("held_out", mixer.held_out())
        writer.table("left_out", mixer.left_out())


def _texts(store: Store, tables: _Tables, seed: int) -> Iterator[pa.RecordBatch]:
    for source, table in tables.texts:
        for batch in read_table(store, table).to_batches():
            draws = keys.draw(seed, "validation", *keys.text_words(batch))
            columns = [pa.repeat(source, len(batch)), batch["text_hash"], draws]
            yield pa.record_batch(columns, TEXT_DRAWS)


def _documents(store: Store, tables: _Tables, seed: int) -> Iterator[pa.RecordBatch]:
    for run, table in tables.documents:
        for batch in read_table(store, table).combine_chunks().to_batches():
            key = batch["key"].to_numpy()
            columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                "run": pa.repeat(run, len(batch)),
                "twin": np.arange(len(key)) - key.searchsorted(key),
                "text_draw": keys.draw(seed, "validation", *keys.text_words(batch)),
                "mix_draw": keys.draw(0, "mix", key),  # the key holds the recipe's seed
            }
            yield pa.record_batch(columns, DOCUMENT_DRAWS)


def _with_shuffle(parts: pa.RecordBatch) -> pa.RecordBatch:
    identity = (parts[name].to_numpy().astype(np.uint64) for name in ("turn", "copy", "tie"))
    shuffle = keys.draw(0, "part", *identity)
    return parts.append_column("shuffle", pa.array(shuffle))


def _small_sets(settings: Settings, counts: list[tuple[str, str, str, int, int]]) -> Iterator[str]:
    held = {side: (documents, tokens) for _, _, side, documents, tokens in counts}
    length, asked = settings.pack.length, settings.validation_documents
    for source, side, is_whole in settings.sets:
        documents, tokens = held.get(side, (0, 0))
        if tokens >= (1 if settings.pack.pads else length):
            continue
        remedy = f"Give {source} more text"
        if not is_whole and documents == asked:
            remedy = "Raise `split.validation_documents`"
        elif not is_whole:
            remedy = f"A set takes at most a tenth of a source's texts. {remedy}"
        if tokens:
            remedy += f", use `pack.mode: best_fit`, or lower `pack.length` to {tokens:,}"
        elif not is_whole:
            remedy += ", or replace `split.validation_documents` by sources with `role: validation`"
        yield (
            f"{side} has {documents:,} documents and {tokens:,} tokens, too few for one row of "
            f"{length:,}.\n{remedy}."
        )


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return PARTS


_PART_SQL = f'{ORIGIN_SQL}, copy, "offset" AS document_offset, length'
STAGE = Stage(
    name="mixed",
    description="Which part of which document goes to each phase and held-out set. No token is "
    "copied, and shard 0 holds it all.",
    version=1,
    inputs={"sampled_subset": "all shards", "tokenized": "all shards"},
    is_wanted=is_mixed,
    settings=_settings,
    plan=_plan,
    make=_make,
    checks=checks,
    columns=_columns,
    meanings={
        "run": "The checksum of the run of `tokenized` that holds the document.",
        "document": "The document's key in that run.",
        "twin": "How many documents before it there have the same key.",
        "offset": "Where the part starts in its document.",
        "length": "The part's tokens.",
        "shuffle": "Decides the part's position in its bucket.",
    },
    tables={
        "held_out": pa.schema([ORIGIN[0], ORIGIN[-1]]),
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
        Item("repeated", "adds", "added by repeat"),
        Item("duplicate", "drops", "duplicates"),
        Item("held_out", "drops", "same as a validation text"),
        Item("not_mixed", "drops", "not needed by the mix"),
        Item("truncated", "drops", "truncated"),
        Item("mixed", "passes"),
        Item("available", "aside"),
    ),
)
