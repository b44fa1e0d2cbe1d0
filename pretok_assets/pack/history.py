"""Publish what a later `continue_from` needs besides the provenance.

That is the history of the run that this dataset continues, and then its own validation texts.
"""

from collections.abc import Iterator

import pyarrow as pa

from pretok_assets.engine.stage import Inputs, Unit
from pretok_assets.mix.drops import SEEN_TEXTS, history_runs
from pretok_assets.store import dataset
from pretok_assets.store.manifests import (
    Table,
    UnitWriter,
    read_table,
    tables_of,
    write_table,
)
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import HISTORY

_ROW_GROUP_ROWS = 2**16


def history_of(inputs: Inputs) -> Iterator[Run | Table]:
    yield from history_runs(inputs)
    yield from tables_of(inputs.manifests["mixed"], "validation_texts")


def plan_history(inputs: Inputs, build: str) -> Iterator[Unit]:
    for number, stored in enumerate(history_of(inputs)):
        yield Unit(0, None, (dataset.data_path(build, "history", number), stored), make=_write)


def _write(settings: None, inputs: tuple[str, Run | Table], writer: UnitWriter) -> None:
    (path, stored), store = inputs, writer.store
    if isinstance(stored, Run):
        table = pa.Table.from_batches(read_segments(store, stored, SEEN_TEXTS))
    else:
        table = read_table(store, stored)
    batches = table.select(HISTORY.names).combine_chunks().to_batches(_ROW_GROUP_ROWS)
    name = f"{dataset.FOLDER}/{path}"
    if written := write_table(store, name, batches, "history", "", is_published=True):
        writer.add(written)
