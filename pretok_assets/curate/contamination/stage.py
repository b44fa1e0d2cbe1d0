"""Find the documents that contain a benchmark item. `mixed` drops them from the training data.

Memory: the n-grams of all the benchmarks, at about 35 bytes each.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.curate.contamination.checks import decision_checks, published_checks
from pretok_assets.curate.contamination.items import NGRAMS
from pretok_assets.curate.contamination.leaks import Index, words_to_search
from pretok_assets.curate.words import text_bytes
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.mix.drops import DROP_LIST, write_drop_list
from pretok_assets.recipe import Recipe
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import Table, UnitWriter, read_table, runs_of, tables_of
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import ORIGIN, ORIGIN_NAMES, ORIGIN_SQL, TEXTS, integers
from pretok_assets.tokenizer.resolve import Vocabulary

MAX_NGRAMS = 6_000_000
LEAKS = pa.schema(
    [
        *(*ORIGIN, ("block", pa.string()), *integers("position"), ("benchmark", pa.string())),
        *(field.with_name(f"item_{field.name}") for field in ORIGIN[1:-1]),
        *(("item_field", pa.string()), ("score", pa.float64())),
    ]
)
"""A document with its position in `sampled_subset`, and an item that it leaks."""
_REASON = LedgerItem("contaminated", "drops", "leaks of a benchmark")
_OF_AN_ITEM = ("file", "line", "ordinal", "id", "field")
Benchmarks = tuple[tuple[Table, Table], ...]
"""The table of items and the table of n-grams of each benchmark."""


def _is_wanted(recipe: Recipe) -> bool:
    return bool(recipe.decontaminate)


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> None:
    """Every block is searched, since a leak in a held-out set is reported too."""


def _refusal(recipe: Recipe, inputs: Inputs) -> str | None:
    count = sum(table.rows for table in tables_of(inputs.manifests["benchmarks"], "ngrams"))
    if count <= MAX_NGRAMS:
        return None
    return (
        f"decontaminate: the benchmarks have {count:,} n-grams, and a worker holds up to "
        f"{MAX_NGRAMS:,}.\nRead only their held-out splits, or only their questions."
    )


def _plan(settings: None, inputs: Inputs) -> Iterator[Unit]:
    tables = (tables_of(inputs.manifests["benchmarks"], kind) for kind in ("benchmarks", "ngrams"))
    benchmarks = tuple(zip(*tables, strict=True))
    for block in (run for run in runs_of(inputs.manifests["sampled_subset"]) if run.records):
        yield Unit(inputs.shard, None, (block, benchmarks), block.data.size)


def _make(settings: None, inputs: tuple[Run, Benchmarks], writer: UnitWriter) -> None:
    block, benchmarks = inputs
    index, items = load_index(writer.store, benchmarks)

    def leaks_in(texts: pa.RecordBatch) -> pa.RecordBatch:
        whole = pc.coalesce(texts["original"], texts["text"])
        text, item, scores = index.leaks(words_to_search(text_bytes(whole)))
        leaking, leaked = texts.select(["key", *ORIGIN_NAMES]).take(text), items.take(item)
        columns = {name: leaking[name] for name in ORIGIN_NAMES}
        columns |= {"block": pa.repeat(block.data.checksum, len(text)), "position": leaking["key"]}
        columns |= dict(zip(leaked.column_names, leaked.columns, strict=True))
        return pa.record_batch(columns | {"score": scores})

    leaks = [*filter(len, map(leaks_in, read_segments(writer.store, block, TEXTS)))]
    writer.table("contamination", leaks)
    listed = map(_with_evidence, leaks)
    write_drop_list(writer, block.data.checksum, listed, _REASON, spares_held_out=True)


def _with_evidence(leaks: pa.RecordBatch) -> pa.RecordBatch:
    items = leaks.select(["benchmark", "item_file", "item_line"]).to_pylist()
    evidence = ["the item in {benchmark}: {item_file}, line {item_line}".format(**i) for i in items]
    return leaks.append_column("evidence", pa.array(evidence))


@lru_cache(maxsize=1)
def load_index(store: Store, benchmarks: Benchmarks) -> tuple[Index, pa.RecordBatch]:
    """Build one index over all the benchmarks, and a table of their items in the same numbering."""
    items, ngrams = list[pa.Table](), []
    for of_items, of_ngrams in benchmarks:
        own = read_table(store, of_ngrams)
        numbers = pc.add(own["item"], pa.scalar(sum(map(len, items)), pa.int32()))
        ngrams.append(own.set_column(NGRAMS.names.index("item"), "item", numbers))
        items.append(read_table(store, of_items).select(["benchmark", *_OF_AN_ITEM]))
    names = ["benchmark", *(f"item_{name}" for name in _OF_AN_ITEM)]
    named = pa.concat_tables(items).rename_columns(names)
    columns = [column.combine_chunks() for column in named.columns]
    return Index.of(pa.concat_tables(ngrams)), pa.record_batch(columns, named.schema)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return LEAKS


STAGE = Stage(
    name="contamination",
    description="The documents that hold at least half of a benchmark item, each with that item.",
    version=3,
    inputs={"sampled_subset": "same shard", "benchmarks": "all shards"},
    is_wanted=_is_wanted,
    settings=_settings,
    refusal=_refusal,
    plan=_plan,
    make=_make,
    later_checks={"mixed": decision_checks, "train_test_split": published_checks},
    drops=_REASON,
    columns=_columns,
    meanings={"score": "The share of the item's n-grams that the document holds."},
    tables={"contamination": LEAKS, "drop_list": DROP_LIST},
    views={
        "contamination": f"""
            SELECT {ORIGIN_SQL}, benchmark, item_file, item_line, item_id, item_field, score,
                   (source, file, ordinal) IN (
                       SELECT (source, file, ordinal) FROM _dropped WHERE reason = 'contaminated')
                       AS dropped
            FROM _contamination"""
    },
)
