"""Find the components: the groups of documents that are linked by the bands that they share.

No near-duplicate is looked for outside its own component, so each can be decided on by itself.
Documents are known here by their number in the corpus. Only the labelling is a single task. It
reads nothing but the links, and maps 9 bytes of a scratch file for each document.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.curate.near_duplicates import minhash
from pretok_assets.curate.near_duplicates.scratch import zeros
from pretok_assets.curate.words import Hashes, WordHashes, is_new, scramble, text_bytes
from pretok_assets.mix.ranges import KeyRange
from pretok_assets.store.manifests import Table, UnitWriter, read_table
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import KEY_SPACE, Run, read_segments
from pretok_assets.store.tables import KEY, TEXTS, gists_of, integers
from pretok_assets.store.tokens import Ints, as_lists

SIGNATURES = pa.schema([*integers("position"), ("bands", pa.list_(pa.uint64()))])
LINKS = pa.schema(integers("one", "other"))
_BANDS = pa.schema([KEY, *integers("number")])
LABELS = pa.schema([KEY, ("component", pa.uint64())])
"""The key is a document's number. A document without a link has no label."""


class SignedBlock(NamedTuple):
    texts: Run
    signatures: Table
    first: int
    """The number of its first document."""


def write_signatures(
    rows_per_band: int, inputs: tuple[Run, Table | None], writer: UnitWriter
) -> None:
    """Of a reserve block, only the texts that a validation set has chosen are signed."""
    block, chosen = inputs
    wanted = chosen and read_table(writer.store, chosen)["text_hash"]

    def signed(texts: pa.RecordBatch) -> pa.RecordBatch:
        texts = texts.filter(pc.is_in(texts["text_hash"], wanted)) if wanted else texts
        long_enough, bins, _ = minhash.signatures(WordHashes.of(text_bytes(gists_of(texts))))
        bands = minhash.bands(bins, rows_per_band)
        lists = as_lists(bands.ravel(), np.full(len(bins), bands.shape[1]))
        return pa.record_batch([texts["key"].take(long_enough), lists], SIGNATURES.names)

    signatures = map(signed, read_segments(writer.store, block, TEXTS))
    writer.table("signatures", filter(len, signatures), side=block.data.checksum)


def write_bands(settings: None, blocks: Paged[SignedBlock], writer: UnitWriter) -> None:
    """Link the documents of some blocks, and write each value of a band once, for other blocks."""
    positions, bands = [], []
    for block in blocks:
        table = read_table(writer.store, block.signatures)
        positions.append(table["position"].to_numpy() + block.first)
        bands.append(pc.list_flatten(table["bands"]).to_numpy().reshape(len(table), -1))
    numbers, count = np.concatenate(positions), bands[0].shape[1]
    width, step = KEY_SPACE // count, writer.sizes.batch_documents

    def links() -> Iterator[pa.RecordBatch]:
        with writer.run(_BANDS, "bands") as run:
            for band in range(count):
                keys = np.concatenate([each[:, band] for each in bands]) % width + band * width
                linked, firsts = _link(keys, numbers)
                for start in range(0, len(firsts), step):
                    run.write(firsts[start : start + step])
                yield linked

    writer.table("links", filter(len, links()))


def write_links(settings: None, values: KeyRange, writer: UnitWriter) -> None:
    table = pa.Table.from_batches(values.read(writer.store, _BANDS), _BANDS)
    linked, _ = _link(table["key"].to_numpy(), table["number"].to_numpy())
    writer.table("links", filter(len, [linked]))


def _link(keys: Hashes, numbers: Ints) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Link each document to the lowest with the same key. Returns the links, and those lowest."""
    order = np.argsort(keys)
    keys, numbers = keys[order], numbers[order]
    starts = np.flatnonzero(is_new(keys))
    lowest = np.minimum.reduceat(numbers, starts)
    others = np.repeat(lowest, np.diff(starts, append=len(keys)))
    ends = numbers[numbers != others], others[numbers != others]
    order = np.lexsort(ends)
    links = pa.record_batch([each[order] for each in ends], LINKS)
    return links, pa.record_batch([keys[starts], lowest], _BANDS)


def write_labels(documents: int, links: Paged[Table], writer: UnitWriter) -> None:
    store, step = writer.store, writer.sizes.batch_documents
    forest = Forest(zeros(store.scratch(), np.int64, documents))
    is_linked = zeros(store.scratch(), bool, documents)
    for table in store.each(lambda table: read_table(store, table), links):
        for batch in table.to_batches():
            one, other = (column.to_numpy() for column in batch.columns)
            is_linked[one] = is_linked[other] = True
            forest.join(one, other)
    with writer.run(LABELS, "labels") as run:
        for start in range(0, documents, step):
            numbers = start + np.flatnonzero(is_linked[start : start + step])
            components = scramble(forest.roots(numbers).astype(np.uint64))
            run.write(pa.record_batch([numbers.astype(np.uint64), components], LABELS))


class Forest(NamedTuple):
    """Union-find, for many links at once. The root of a component is its lowest number."""

    to_parent: Ints
    """How far below each number its parent is, which is 0 for a root."""

    def join(self, one: Ints, other: Ints) -> None:
        while len(one):
            one, other = np.split(self.roots(np.append(one, other)), 2)
            one, other = one[one != other], other[one != other]
            np.maximum.at(self.to_parent, np.maximum(one, other), abs(one - other))

    def roots(self, numbers: Ints) -> Ints:
        while (further := self.to_parent[numbers - self.to_parent[numbers]]).any():
            self.to_parent[numbers] += further
        return numbers - self.to_parent[numbers]
