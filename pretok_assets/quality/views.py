"""The views that DuckDB has of a store.

Names that start with `_` are internal. The others are public, and listed in `docs/checks.md`.
"""

import glob
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from pretok_assets.quality.scope import Scope
from pretok_assets.stages import keys
from pretok_assets.stages.columns import dataset_schema
from pretok_assets.stages.context import Context
from pretok_assets.store.ledger import Ledger
from pretok_assets.store.manifests import total
from pretok_assets.store.tables import TABLES, TEXTS, documents_schema, rows_schema

_ORIGIN = "source, file, line, id, text_hash"
_SIDE = "if(key >> 63 = 1, 'test', 'train') AS side"
_SPANS = f"""SELECT shard, split, idx, {_ORIGIN}, copy, start, length,
        "offset" AS document_offset, document_tokens
        FROM (SELECT shard, split, idx, unnest(spans, recursive := true) FROM _provenance)"""
_MADE_OF = {"spans": "provenance", "files": "data"}
PUBLIC_VIEWS = {
    "raw_corpus": "FROM _raw_corpus",
    "sampled_subset": f"SELECT {_ORIGIN}, text FROM _sampled_subset",
    "skipped": "FROM _skipped",
    "tokenized": f"SELECT {_ORIGIN}, copy, {_SIDE}, tokens AS input_ids FROM _tokenized",
    "documents": f"SELECT shard, {_ORIGIN}, copy, {_SIDE}, bytes, tokens FROM _documents",
    "packed": f"SELECT {_SIDE}, tokens AS input_ids FROM _packed",
    "shuffled_shards": "SELECT tokens AS input_ids FROM _shuffled_shards",
    "train_test_split": "FROM _data",
    "spans": "FROM _spans",
    "ledger": "FROM _ledger",
}


def _texts(*names: str) -> list[Any]:
    return [pa.field(name, pa.string()) for name in names]


_SHARD, _SPLIT = pa.field("shard", pa.int32()), pa.field("split", pa.string())
_LEDGER = pa.schema(
    [*_texts("asset"), _SHARD, *_texts("source", "side", "quantity", "item"), ("amount", "int64")]
)
_SOURCES = pa.schema([*_texts("source"), ("rate", "float64")])
_RAW = pa.schema([*_texts("source", "file"), ("bytes", "int64"), *_texts("format")])
_FILES = pa.schema([_SHARD, _SPLIT, *_texts("path"), ("rows", "int64"), ("first_idx", "int64")])


@dataclass(frozen=True)
class Select:
    sql: str
    variables: Mapping[str, list[Any]] = field(default_factory=dict)
    """For `getvariable`, since a view takes no parameters."""


def public_views_in(query: str) -> list[str]:
    """Those that a user's query may mean."""
    return sorted(PUBLIC_VIEWS.keys() & re.findall(r"\w+", query.lower()))


def internal_views_in(query: str) -> list[str]:
    return re.findall(r"\b_(\w+)", query)


def stored_in(query: str, *, is_own: bool) -> set[str]:
    """The kinds of table, and the stages' runs, that a query may read."""
    queries = [query, *(PUBLIC_VIEWS[name] for name in public_views_in(query) if is_own)]
    return {_MADE_OF.get(name, name) for sql in queries for name in internal_views_in(sql)}


def internal_view(context: Context, scope: Scope, name: str) -> Any:
    """A `Select`, an Arrow table or an Arrow dataset; `None` if the name is not a view's."""
    recipe, dtype = context.recipe, context.vocabulary.dtype
    match name:
        case "data":
            return _parquet(context, scope, name, dataset_schema(recipe).insert(0, _SPLIT))
        case _ if name in TABLES:
            return _parquet(context, scope, name, TABLES[name])
        case "spans":
            return Select(_SPANS)
        case "sampled_subset":
            return _arrow(context, scope, name, TEXTS)
        case "tokenized":
            return _arrow(context, scope, name, documents_schema(dtype))
        case "packed" | "shuffled_shards":
            return _arrow(context, scope, name, rows_schema(dtype))
        case "ledger":
            return _table(_LEDGER, _ledger_rows(scope))
        case "sources":
            return _table(_SOURCES, [(s.name, keys.rate(recipe, s)) for s in recipe.sources])
        case "raw_corpus":
            files = scope.files
            return _table(_RAW, [(f.source, f.name, f.size, f.format) for f in files])
        case "files":
            return _table(
                _FILES,
                [
                    (shard, t.side, t.file.path.partition("/")[2], t.rows, t.first_idx)
                    for shard, t in scope.tables("data")
                ],
            )
    return None


def _parquet(context: Context, scope: Scope, kind: str, schema: pa.Schema) -> Any:
    store, tables = context.store, scope.tables(kind)
    if not tables:
        return schema.insert(0, _SHARD).empty_table()
    of_file: dict[str, list[Any]] = {"shard": [shard for shard, _ in tables]}
    if kind == "data":
        of_file["split"] = [table.side for _, table in tables]
    columns = ", ".join(f"getvariable('{kind} {c}')[file_index::INT + 1] AS {c}" for c in of_file)
    of_file["path"] = [glob.escape(f"{store.url}/{table.file.path}") for _, table in tables]
    files = f"read_parquet(getvariable('{kind} path'), hive_partitioning = false)"
    variables = {f"{kind} {name}": values for name, values in of_file.items()}
    return Select(f"SELECT {columns}, * FROM {files}", variables)


def _arrow(context: Context, scope: Scope, stage: str, schema: pa.Schema) -> Any:
    import pyarrow.dataset

    store = context.store
    paths = [store.path(run.data.path) for run in scope.runs(stage)]
    return pyarrow.dataset.dataset(paths, schema, format="ipc", filesystem=store.fs)


def _ledger_rows(scope: Scope) -> list[tuple[Any, ...]]:
    ledgers: list[tuple[str, int | None, Ledger]] = [
        (stage, shard, total(manifests))
        for stage, shards in scope.manifests.items()
        for shard, manifests in shards.items()
    ]
    ledgers += [(stage, None, ledger) for stage, ledger in (scope.totals or {}).items()]
    return [(stage, shard, *e) for stage, shard, ledger in ledgers for e in ledger.entries]


def _table(schema: pa.Schema, rows: list[tuple[Any, ...]]) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
