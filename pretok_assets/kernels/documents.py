"""The order of documents, which `tokenized`, `packed` and the exports must all agree on."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.tokens import Ints


def in_order(records: pa.RecordBatch, sources: Sequence[str], dedup: bool) -> tuple[Ints, Ints]:
    """Indices of the records to keep, in shuffled order, and of the duplicates to drop.

    With `dedup`, copies of a text share their key, and the first source listed sorts first.
    """
    ranked = records.select(["key", "text_hash", "copy", "file", "ordinal"])
    ranked = ranked.add_column(3, "source", pc.index_in(records["source"], pa.array(sources)))
    order = pc.sort_indices(ranked, [(name, "ascending") for name in ranked.column_names])
    repeats = np.zeros(len(order), bool)
    if dedup and len(order):
        text, copy = records["text_hash"].take(order), records["copy"].take(order)
        same = pc.and_(pc.equal(text[1:], text[:-1]), pc.equal(copy[1:], copy[:-1]))
        repeats[1:] = same.to_numpy(zero_copy_only=False)
    indices = order.to_numpy().astype(np.int64)
    return indices[~repeats], indices[repeats]


def count_by_source(
    writer: UnitWriter,
    item: str,
    side: str,
    names: pa.Array,
    *,
    tokens: NDArray[np.integer],
    documents: NDArray[np.bool_] | None = None,
) -> None:
    """Add tokens and documents to a ledger item, by source.

    `names` has each record's source. `documents` marks the records that count as a document, and by
    default all do.
    """
    coded = names.dictionary_encode()
    numbers, sources = coded.indices.to_numpy(), coded.dictionary.to_pylist()
    token_sums = np.bincount(numbers, tokens, len(sources))
    document_sums = np.bincount(numbers, documents, len(sources))
    for source, token_sum, document_sum in zip(sources, token_sums, document_sums, strict=True):
        writer.count("tokens", item, token_sum, source, side)
        writer.count("documents", item, document_sum, source, side)


def count_spans(writer: UnitWriter, item: str, side: str, spans: pa.ListArray) -> None:
    """Add rows, tokens and documents to a ledger item. A document counts where it begins."""
    flat = spans.flatten()
    tokens, begins = flat.field("length").to_numpy(), flat.field("offset").to_numpy() == 0
    names = flat.field("source")
    count_by_source(writer, item, side, names, tokens=tokens, documents=begins)
    writer.count("rows", item, len(spans), side=side)
