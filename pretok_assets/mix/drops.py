"""The drop list: how a stage tells `mixed` to leave documents out.

Such a stage declares its ledger item as `drops`, and `mixed` then reads it. A list is about one
block, so that each task of `mixed` reads only the lists of its own documents.
"""

from collections.abc import Iterable

import pyarrow as pa

from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.runs import Run
from pretok_assets.store.tables import ORIGIN

DROP_LIST = pa.schema(
    [*ORIGIN, ("reason", pa.string()), ("evidence", pa.string()), ("spares_held_out", pa.bool_())]
)


def write_drop_list(
    writer: UnitWriter,
    block: Run,
    documents: Iterable[pa.RecordBatch],
    reason: LedgerItem,
    *,
    spares_held_out: bool = False,
) -> None:
    """List some documents of a block of `sampled_subset`, given their origin and `evidence`.

    With `spares_held_out`, they are dropped only from train. A document that is listed for several
    reasons is counted under the first in the alphabet.
    """
    batches = (
        batch.append_column("reason", pa.repeat(reason.name, len(batch))).append_column(
            "spares_held_out", pa.repeat(spares_held_out, len(batch))
        )
        for batch in filter(len, documents)
    )
    writer.table("drop_list", batches, side=block.data.checksum)
