"""How a stage tells `mixed` to leave documents out, or what became of a text in an earlier run.

A stage that drops documents declares its ledger item as `drops`, and `mixed` then reads it. A drop
list is about one block, so that each task of `mixed` reads only the lists of its own documents. A
stage that knows texts and not documents writes runs by text instead, which cost `mixed` a pass.
"""

from collections.abc import Iterable

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pretok_assets.engine import keys
from pretok_assets.engine.relations import load_batches, stream, write_results
from pretok_assets.engine.stage import Inputs
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import UnitWriter, runs_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import HISTORY, KEY, ORIGIN

DROP_LIST = pa.schema(
    [*ORIGIN, ("reason", pa.string()), ("evidence", pa.string()), ("spares_held_out", pa.bool_())]
)
DROPPED_TEXTS = pa.schema([KEY, ORIGIN[-1], ("reason", pa.string()), ("evidence", pa.string())])
SEEN_TEXTS = pa.schema([KEY, *HISTORY])
BY_TEXT = {"dropped_texts": DROPPED_TEXTS, "seen_texts": SEEN_TEXTS}
"""The runs that `mixed` matches with its documents, by their `side`."""
HISTORY_STAGE = "earlier_run"


def write_by_text(
    writer: UnitWriter,
    connection: DuckDBPyConnection,
    side: str,
    batches: Iterable[pa.RecordBatch],
) -> None:
    """Write one of the runs of `BY_TEXT`, if there are any texts. They stay in the table `side`."""
    schema = BY_TEXT[side]
    keyed = (batch.append_column("key", pa.array(keys.text_keys(batch))) for batch in batches)
    load_batches(connection, side, schema, keyed)
    if connection.execute(f"FROM {side} LIMIT 1").fetchall():
        write_results(writer, schema, side, stream(connection, f"FROM {side} ORDER BY ALL"))


def history_runs(inputs: Inputs) -> Paged[Run]:
    return inputs.scratch.paged(runs_of(inputs.manifests.get(HISTORY_STAGE, ())))


def load_history(
    connection: DuckDBPyConnection, name: str, store: Store, runs: Paged[Run], query: str
) -> None:
    """Create a table from a query over the whole history, which it finds as `batches`."""
    batches = (batch for run in runs for batch in read_segments(store, run, SEEN_TEXTS))
    load_batches(connection, name, SEEN_TEXTS, batches, query)


def write_drop_list(
    writer: UnitWriter,
    block: str,
    documents: Iterable[pa.RecordBatch],
    reason: LedgerItem,
    *,
    spares_held_out: bool = False,
) -> None:
    """List some documents of the block with this checksum, given their origin and `evidence`.

    With `spares_held_out`, they are dropped only from train. A document that is listed for several
    reasons is counted under the first in the alphabet.
    """
    batches = (
        batch.append_column("reason", pa.repeat(reason.name, len(batch))).append_column(
            "spares_held_out", pa.repeat(spares_held_out, len(batch))
        )
        for batch in filter(len, documents)
    )
    writer.table("drop_list", batches, side=block)
