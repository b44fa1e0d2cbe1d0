"""Compare two builds by their manifests and provenance. No token is read.

Memory: DuckDB's, which spills to disk.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.dataset.accounts import ledger_entries
from pretok_assets.dataset.published import recipe_of
from pretok_assets.engine.machine import usable_cores
from pretok_assets.engine.relations import cursor_of, load_batches, start_engine
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import FLOWING
from pretok_assets.store.ranges import Ranges, RowReader
from pretok_assets.store.sealed import DatasetManifest, read_manifest
from pretok_assets.store.tables import ORIGIN

_MEGABYTES, _ROWS_COMPARED = 1000, 2**16
_TEXTS = pa.schema([("is_b", pa.bool_()), ("is_train", pa.bool_()), ORIGIN[0], ORIGIN[-1]])
_CHANGES = """
    SELECT {0}, count(*) FILTER (NOT in_a), count(*) FILTER (NOT in_b),
           count(*) FILTER (in_a AND in_b)
    FROM (
        SELECT {0}, NOT bool_and(is_b) AS in_a, bool_or(is_b) AS in_b FROM texts WHERE is_train
        GROUP BY {0}, text_hash)
    GROUP BY ALL ORDER BY 1"""
_CROSSED = """
    SELECT count(DISTINCT text_hash) FROM texts WHERE is_b = $1 AND NOT is_train
        AND text_hash IN (SELECT text_hash FROM texts WHERE is_b <> $1 AND is_train)"""
_KINDS = ("added", "removed", "same")


@dataclass(frozen=True)
class Difference:
    """Each pair is of A and then of B."""

    builds: tuple[str, str]
    recipe: dict[str, tuple[Any, Any]]
    ledger: dict[str, dict[str, tuple[int, ...]]]
    """The documents and the tokens, by the item's label."""
    documents: dict[str, int]
    """How many distinct texts B's train has `added` and `removed`, and how many are the `same`."""
    sources: dict[str, dict[str, int]]
    rows: tuple[int, int]
    same_rows: int
    held_out_to_train: int
    held_out_in_other_train: tuple[int, int]


def diff(a: str | os.PathLike[str], b: str | os.PathLike[str]) -> Difference:
    located = [dataset.locate(each) for each in (a, b)]
    sides = [(folder, read_manifest(folder, build)) for folder, build in located]
    (_, first), (_, second) = sides
    cores = usable_cores()
    with start_engine(cores, _MEGABYTES * cores) as engine, cursor_of(engine) as connection:
        texts = chain(*(_texts(bool(number), *side) for number, side in enumerate(sides)))
        load_batches(connection, "texts", _TEXTS, texts)
        (whole,) = _changes(connection, by="is_train").values()
        sources = _changes(connection, by="source")
        ((of_a,),) = connection.execute(_CROSSED, [False]).fetchall()
        ((of_b,),) = connection.execute(_CROSSED, [True]).fetchall()
    return Difference(
        builds=(first.build, second.build),
        recipe=_keys_that_differ(first, second),
        ledger=_ledgers(first, second),
        documents=whole,
        sources=sources,
        rows=(first.splits["train"].rows, second.splits["train"].rows),
        same_rows=_count_same_rows(sides),
        held_out_to_train=of_a + of_b,
        held_out_in_other_train=(of_a, of_b),
    )


def _changes(connection: DuckDBPyConnection, by: str) -> dict[str, dict[str, int]]:
    rows = connection.execute(_CHANGES.format(by)).fetchall()
    return {name: dict(zip(_KINDS, counts, strict=True)) for name, *counts in rows}


def _keys_that_differ(*manifests: DatasetManifest) -> dict[str, tuple[Any, Any]]:
    """A source that only one recipe has shows under `sources`, and not with each of its keys."""
    a, b = (dict(_flat("", recipe_of(each).model_dump(mode="json"))) for each in manifests)
    unshared = tuple(f"sources.{name}." for name in {*a["sources"]} ^ {*b["sources"]})
    pairs = {key: (a.get(key), b.get(key)) for key in a | b if not key.startswith(unshared)}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _flat(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A list counts as one setting, apart from the sources, which are told apart by name."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flat(f"{key}.{name}" if key else name, inner)
    elif key == "sources":
        yield key, [source["name"] for source in value]
        yield from (each for source in value for each in _flat(f"{key}.{source['name']}", source))
    else:
        yield key, value


def _ledgers(*manifests: DatasetManifest) -> dict[str, dict[str, tuple[int, ...]]]:
    columns = [getattr(each.ledger, quantity) for quantity in FLOWING for each in manifests]
    entries = {e.label: e for m in manifests for e in ledger_entries(recipe_of(m), *columns)}
    return {
        entry.label: {"documents": entry.amounts[:2], "tokens": entry.amounts[2:]}
        for entry in sorted(entries.values(), key=lambda entry: entry.flow in ("ends", "aside"))
    }


def _texts(is_b: bool, folder: Store, manifest: DatasetManifest) -> Iterator[pa.RecordBatch]:
    columns = tuple(f"spans.list.element.{name}" for name in _TEXTS.names[2:])
    for name in ("train", *manifest.splits_held_out_by_text()):
        split = manifest.splits[name]
        reader = RowReader(folder, split.provenance, columns)
        for batch in reader.read_ahead(Ranges.of(range(split.rows))):
            spans = pa.RecordBatch.from_struct_array(batch["spans"].flatten())
            spans = spans.append_column("is_b", pa.repeat(is_b, len(spans)))
            yield spans.append_column("is_train", pa.repeat(name == "train", len(spans)))


def _count_same_rows(sides: list[tuple[Store, DatasetManifest]]) -> int:
    readers = [RowReader(folder, m.splits["train"].provenance, ("hash",)) for folder, m in sides]
    shared = range(min(manifest.splits["train"].rows for _, manifest in sides))
    for first in shared[::_ROWS_COMPARED]:
        rows = shared[first : first + _ROWS_COMPARED]
        a, b = (np.concatenate([batch["hash"] for batch in each.read(rows)]) for each in readers)
        if (a != b).any():
            return first + int((a != b).argmax())
    return len(shared)
