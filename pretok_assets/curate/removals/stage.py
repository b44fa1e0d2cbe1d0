"""Find the texts of the documents whose ids are listed. `mixed` drops every copy of them.

The lists and the documents meet in an exchange by id. Documents that were not sampled take part,
since a copy of one may have been.
Memory: one run of ids, and DuckDB's, which spills to disk.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.curate.removals.checks import list_checks, published_checks
from pretok_assets.curate.removals.lists import read_ids
from pretok_assets.engine.relations import load_batches, plain_connection, stream, write_results
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.mix.drops import write_by_text
from pretok_assets.mix.ranges import KeyRange, in_groups, in_ranges
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.source import as_read
from pretok_assets.sources import SourceFile
from pretok_assets.sources.memory import memory_limit
from pretok_assets.store.ledger import LedgerItem, named
from pretok_assets.store.manifests import Table, UnitWriter, read_table, runs_of, tables_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.tables import KEY, ORIGIN
from pretok_assets.tokenizer.resolve import Vocabulary

REMOVALS = pa.schema([("list", pa.string()), *ORIGIN[-2:]])
"""Each listed id, with each text that has it, or else with a null."""
_BY_ID = {"listed": pa.schema([KEY, *REMOVALS][:-1]), "documents": pa.schema([KEY, *ORIGIN[-2:]])}
_REASON = LedgerItem("removed", "drops", "documents listed for removal")
_BATCH_IDS = 2**14
_MATCH = """
    CREATE TEMP TABLE removals AS
    SELECT DISTINCT list, id, text_hash FROM listed LEFT JOIN documents USING (key, id)"""
_COUNTS = """
    SELECT list, count(DISTINCT id), count(*) FILTER (text_hash IS NULL) FROM removals GROUP BY 1"""
_TEXTS = f"""
    SELECT text_hash, '{_REASON.name}' AS reason,
           min(format('the id {{}} in the list {{}}', id, list)) AS evidence
    FROM removals WHERE text_hash IS NOT NULL GROUP BY text_hash"""


@dataclass(frozen=True)
class Settings:
    lists: tuple[Source, ...]
    """Without their paths. A unit has only its own."""


def _is_wanted(recipe: Recipe) -> bool:
    return bool(recipe.remove)


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    return Settings(tuple(as_read(each.as_source) for each in recipe.remove))


def _plan_sorting(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for each in settings.lists:
        files = tuple(file for file in inputs.corpus.lists if file.source == each.name)
        yield Unit(0, each, files, sum(file.size for file in files))
    tables = tables_of(inputs.manifests["sampled_subset"], "text_hashes")
    for some in in_groups(tables, lambda table: table, inputs):
        yield Unit(0, None, some, make=_sort_documents)


def _plan_matching(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for ids in in_ranges(runs_of(inputs.manifests[STAGE.name]), inputs):
        yield Unit(0, None, ids, make=_match)


@memory_limit()
def _sort_list(listed: Source, files: tuple[SourceFile, ...], writer: UnitWriter) -> None:
    ids, digest = read_ids(listed, files), hashlib.sha256()

    def batches(first: str) -> Iterator[pa.RecordBatch]:
        rest, some = islice(ids, writer.sizes.range_documents - 1), [first]
        while some := [*some, *islice(rest, _BATCH_IDS)]:
            digest.update("\n".join([*some, ""]).encode())
            yield pa.record_batch({"list": pa.repeat(listed.name, len(some)), "id": some})
            some = []

    for first in ids:
        _write_by_id(writer, "listed", batches(first))
    writer.table(
        "lists", [pa.record_batch({"name": [listed.name], "sha256": [digest.hexdigest()]})]
    )


def _sort_documents(settings: None, tables: Paged[Table], writer: UnitWriter) -> None:
    read = writer.store.each(lambda t: read_table(writer.store, t, ["id", "text_hash"]), tables)
    trimmed = (each.set_column(0, "id", pc.utf8_trim_whitespace(each["id"])) for each in read)
    _write_by_id(writer, "documents", (batch for each in trimmed for batch in each.to_batches()))


def _write_by_id(writer: UnitWriter, side: str, batches: Iterable[pa.RecordBatch]) -> None:
    """The key is not DuckDB's own `hash`, which may change while stored runs are reused."""
    schema = _BY_ID[side]
    query = "SELECT (md5_number(id) >> 64)::UBIGINT AS key, * FROM ids WHERE id <> '' ORDER BY ALL"
    with plain_connection() as connection:
        load_batches(connection, "ids", schema.remove(0), batches)
        write_results(writer, schema, side, stream(connection, query))


def _match(settings: None, ids: KeyRange, writer: UnitWriter) -> None:
    with plain_connection() as connection:
        for side, schema in _BY_ID.items():
            load_batches(connection, side, schema, ids.read(writer.store, schema, side))
        connection.execute(_MATCH)
        for name, listed, unmatched in connection.execute(_COUNTS).fetchall():
            writer.count("items", "ids" + named(name), listed)
            writer.count("items", "unmatched" + named(name), unmatched)
        writer.table("removals", stream(connection, "FROM removals ORDER BY ALL"))
        with plain_connection() as another:  # a connection cannot load what it is streaming
            write_by_text(writer, another, "dropped_texts", stream(connection, _TEXTS))


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return REMOVALS


STAGE = Stage(
    name="removals",
    description="Each id in the lists of `remove`, with the texts that have it. All of them are in "
    "shard 0.",
    version=1,
    inputs={"raw_corpus": "all shards", "sampled_subset": "all shards"},
    is_wanted=_is_wanted,
    settings=_settings,
    plan=_plan_sorting,
    later_plans=(_plan_matching,),
    make=_sort_list,
    checks=list_checks,
    later_checks={"train_test_split": published_checks},
    drops=_REASON,
    columns=_columns,
    meanings={"list": "The list's name in the recipe."},
    tables={"removals": REMOVALS, "lists": pa.schema({"name": "string", "sha256": "string"})},
    views={"removals": "SELECT list, id, text_hash FROM _removals"},
)
