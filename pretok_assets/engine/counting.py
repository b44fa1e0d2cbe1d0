"""Enter documents and rows in the ledger, by source."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.store.manifests import UnitWriter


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
