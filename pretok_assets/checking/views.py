"""The views that DuckDB has of a store.

Each stage's records are `_<stage>`, and each kind of table is `_<kind>`. Stages declare further
views over those. Names without the underscore are public: see `docs/reference/checks.md`.
"""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from pretok_assets.checking.copies import Copies
from pretok_assets.checking.selection import Selection
from pretok_assets.engine.context import Context
from pretok_assets.engine.stage import Graph, Made
from pretok_assets.store.ledger import Ledger


def _texts(*names: str) -> list[Any]:
    return [pa.field(name, pa.string()) for name in names]


_SHARD, _SPLIT = pa.field("shard", pa.int32()), pa.field("split", pa.string())
_LEDGER = pa.schema(
    [*_texts("asset"), _SHARD, *_texts("source", "side", "quantity", "item"), ("amount", "int64")]
)
_ITEMS = pa.schema(_texts("stage", "counted_by", "name", "flow", "quantity"))
_FILES = pa.schema([_SHARD, _SPLIT, *_texts("path"), ("rows", "int64"), ("first_idx", "int64")])


@dataclass(frozen=True)
class Select:
    sql: str
    variables: Mapping[str, list[Any]] = field(default_factory=dict)
    """Values for `getvariable` in the SQL, since a view cannot take parameters."""


@dataclass(frozen=True)
class _Stream:
    """Batches that restart for each scan. An Arrow reader would be empty the second time."""

    schema: pa.Schema
    batches: Callable[[], Iterator[pa.RecordBatch]]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, self.batches())
        return reader.__arrow_c_stream__(requested_schema)


def public_views(graph: Graph) -> dict[str, str]:
    declared = {name: sql for name, sql in graph.views.items() if not name.startswith("_")}
    return declared | {"ledger": "FROM _ledger"}


def public_views_in(graph: Graph, query: str) -> list[str]:
    """The public views whose names appear in a user's query."""
    return sorted(public_views(graph).keys() & re.findall(r"\w+", query.lower()))


def internal_views_in(query: str) -> list[str]:
    return re.findall(r"\b_(\w+)", query)


def internal_view(context: Context, selection: Selection, name: str, copies: Copies) -> Any:
    """Return a view as a `Select` or an Arrow table, dataset or stream, or None if unknown."""
    graph, columns = context.graph, (context.recipe, context.vocabulary.dtype)
    for stage in graph:
        if name in stage.tables:
            return _parquet(context, selection, name, stage.tables[name], copies)
        if name == stage.name and stage.published:
            schema = stage.columns(*columns).insert(0, _SPLIT)
            return _parquet(context, selection, stage.published, schema, copies)
        if name == stage.name and stage.records:
            made = Made(
                context.recipe,
                context.vocabulary,
                context.store,
                context.sizes,
                selection.manifests,
            )
            return _Stream(stage.columns(*columns), partial(stage.records, made))
        if name == stage.name:
            return _arrow(context, selection, name, stage.columns(*columns))
    match name:
        case "corpus":
            files = (file for corpus in selection.corpora for file in corpus.files())
            rows = [(file.source, file.name, file.size, file.format) for file in files]
            return _table(graph.root.columns(*columns), rows)
        case "files":
            tables = selection.tables(str(graph.last.published))
            paths = [
                (s, t.side, t.file.path.partition("/")[2], t.rows, t.first_idx) for s, t in tables
            ]
            return _table(_FILES, paths)
        case "ledger":
            return _table(_LEDGER, _ledger_rows(selection))
        case "items":
            return _table(_ITEMS, list(_item_rows(graph, selection)))
    return Select(graph.views[f"_{name}"]) if f"_{name}" in graph.views else None


def _item_rows(graph: Graph, selection: Selection) -> Iterator[tuple[str, ...]]:
    """The terms of each stage's equations, and the stage in whose ledger each is counted."""
    names = {selected.stage for selected in selection.shards}
    for stage in (stage for stage in graph if stage.name in names):
        for item in stage.ledger:
            for counter in stage.inputs if item.flow == "receives" else [stage.name]:
                yield from ((stage.name, counter, item.name, item.flow, q) for q in item.quantities)


def _parquet(
    context: Context, selection: Selection, kind: str, schema: pa.Schema, copies: Copies
) -> Any:
    tables, is_published = list(selection.tables(kind)), kind == context.graph.last.published
    if not tables:
        return schema.insert(0, _SHARD).empty_table()
    of_file: dict[str, list[Any]] = {"shard": [shard for shard, _ in tables]}
    if is_published:
        of_file["split"] = [table.side for _, table in tables]
    columns = ", ".join(f"getvariable('{kind} {c}')[file_index::INT + 1] AS {c}" for c in of_file)
    urls = copies.urls((table.file for _, table in tables), in_place=is_published)
    of_file["path"] = list(map(glob.escape, urls))
    files = f"read_parquet(getvariable('{kind} path'), hive_partitioning = false)"
    variables = {f"{kind} {name}": values for name, values in of_file.items()}
    return Select(f"SELECT {columns}, * FROM {files}", variables)


def _arrow(context: Context, selection: Selection, stage: str, schema: pa.Schema) -> Any:
    """The stage's records, each with the `side` of its run."""
    import pyarrow.dataset as ds
    from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

    store, runs = context.store, list(selection.runs(stage))
    return ds.FileSystemDataset.from_paths(
        [store.path(run.data.path) for run in runs],
        schema.append(*_texts("side")),
        ds.IpcFileFormat(),
        LocalFileSystem() if store.is_local else PyFileSystem(FSSpecHandler(store.fs)),
        partitions=[ds.field("side") == run.side for run in runs],
    )


def _ledger_rows(selection: Selection) -> list[tuple[Any, ...]]:
    ledgers: list[tuple[str, int | None, Ledger]] = [
        (stage, number, shard.ledger) for stage, number, shard in selection.shards
    ]
    ledgers += [(stage, None, ledger) for stage, ledger in selection.totals.items()]
    return [(stage, shard, *e) for stage, shard, ledger in ledgers for e in ledger.entries]


def _table(schema: pa.Schema, rows: list[tuple[Any, ...]]) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
