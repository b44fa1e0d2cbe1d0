"""Read each benchmark's items, and index their n-grams. Their text never leaves the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pretok_assets import sources
from pretok_assets.curate.contamination.checks import benchmark_checks
from pretok_assets.curate.contamination.items import NGRAMS, own_ngrams
from pretok_assets.curate.contamination.leaks import words_to_search
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.errors import InputError
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.source import as_read, as_sources
from pretok_assets.sources import SourceFile
from pretok_assets.sources.faults import shown_names
from pretok_assets.sources.fields import named_fields
from pretok_assets.sources.memory import memory_limit
from pretok_assets.store.ledger import named
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.sizes import MB
from pretok_assets.store.tables import ORIGIN, integers
from pretok_assets.tokenizer.resolve import Vocabulary

ITEMS = pa.schema(
    [
        ("benchmark", "string"),
        *ORIGIN[1:-1],
        ("field", "string"),
        ("text", "string"),
        *integers("ngrams"),
    ]
)
MAX_BYTES, MAX_WORDS = 100 * MB, 4_000_000
"""The limits on the size of a single benchmark."""


@dataclass(frozen=True)
class Settings:
    benchmarks: tuple[Source, ...]
    """Each field or template of each benchmark, without its paths. A unit has only its own."""


def _is_wanted(recipe: Recipe) -> bool:
    return bool(recipe.decontaminate)


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    return Settings(
        tuple(as_read(part) for each in recipe.decontaminate for part in as_sources(each))
    )


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for each in settings.benchmarks:
        files = tuple(file for file in inputs.corpus.lists if file.source == each.name)
        yield Unit(0, Settings((each,)), files, sum(file.size for file in files))


@memory_limit()
def _make(settings: Settings, files: tuple[SourceFile, ...], writer: UnitWriter) -> None:
    (benchmark,) = settings.benchmarks
    items = list(_read(benchmark, files))
    if not items:
        raise InputError(
            f"{benchmark.name}: the benchmark has no item, so nothing would be kept out."
        )
    words = words_to_search([item["text"] for item in items])
    if len(words.hashes) > MAX_WORDS:
        raise _too_large(benchmark)
    ngrams = own_ngrams(words)
    counts = np.bincount(ngrams["item"].to_numpy(), minlength=len(items))
    table = pa.RecordBatch.from_pylist(items, ITEMS)
    writer.table("benchmarks", [table.set_column(len(ITEMS) - 1, "ngrams", pa.array(counts))])
    writer.table("ngrams", [ngrams])
    writer.count("items", "indexed" + named(benchmark.name), (counts > 0).sum())
    writer.count("items", "too_short" + named(benchmark.name), (counts == 0).sum())


def _read(benchmark: Source, files: tuple[SourceFile, ...]) -> Iterator[dict[str, Any]]:
    """Yield the benchmark's items.

    A bad record is always an error, because an unread item could not be kept out of training.
    """
    size, seen, field = 0, dict[str, None](), benchmark.template or benchmark.text_field
    for file in files:
        sources.require_unchanged(file)
        for ordinal, record in enumerate(sources.read(file, benchmark, MAX_BYTES)):
            name = record.file or file.name
            seen |= dict.fromkeys(record.noted)
            if record.problem:
                raise sources.bad_file(file, f"{name}, line {record.line} {record.problem.detail}")
            if (size := size + len(record.text) + 64) > MAX_BYTES:
                raise _too_large(benchmark)
            if not record.dropped_as:
                where = {"file": name, "line": record.line, "ordinal": ordinal, "id": record.id}
                yield {"benchmark": benchmark.name, **where, "field": field, "text": record.text}
        sources.require_unchanged(file)
    for field in (field for field in named_fields(benchmark) if field not in seen):
        raise InputError(
            f'{benchmark.name}: no record has the field "{field}" (they have: {shown_names(seen)}).'
        )


def _too_large(benchmark: Source) -> InputError:
    return InputError(
        f"{benchmark.name}: a benchmark may have up to {MAX_BYTES // MB} MB and {MAX_WORDS:,} "
        "words.\nRead only its held-out split, or give its files to several entries."
    )


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return ITEMS


STAGE = Stage(
    name="benchmarks",
    description="The items of each benchmark, and their n-grams. All of them are in shard 0.",
    version=2,
    inputs={"raw_corpus": "all shards"},
    is_wanted=_is_wanted,
    settings=_settings,
    plan=_plan,
    make=_make,
    checks=benchmark_checks,
    columns=_columns,
    meanings={
        "benchmark": "The benchmark's name in the recipe.",
        "field": "The field or the template that gave the item.",
        "ngrams": "How many of the item's n-grams are searched for. An item with none is ignored.",
    },
    tables={"benchmarks": ITEMS, "ngrams": NGRAMS},
    views={"benchmarks": "SELECT benchmark, file, line, id, field, text, ngrams FROM _benchmarks"},
)
