"""Read each piece, and keep the sampled documents in compressed blocks of bounded size.

A checkpoint follows every block, so a kill inside a huge file loses one block's work and the
time to read up to it again. A block's bytes depend on its documents alone: a file that was only
touched gives the same blocks, and nothing after this stage is redone.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pretok_assets import sources
from pretok_assets.errors import PretokError
from pretok_assets.recipe import Source
from pretok_assets.sources import Record
from pretok_assets.stages import keys
from pretok_assets.stages.context import Context, Unit
from pretok_assets.stages.raw_corpus import Corpus, Piece, identity
from pretok_assets.store.manifests import Output
from pretok_assets.store.records import fingerprint
from pretok_assets.store.tables import SKIPPED, TEXTS

Placed = tuple[str, int, int, Record]
"""A record after its file's name, its file's place hash and its ordinal in the file."""

_MAX_READ_PER_BLOCK = 16
"""With a small `fraction`, a block also ends after this many blocks' worth has been read."""


def plan(context: Context, corpus: Corpus) -> list[Unit]:
    recipe = context.recipe
    settings = {
        source.name: fingerprint(
            source.model_copy(update={"path": (), "urls": None}), recipe.seed, recipe.sample
        )
        for source in recipe.sources
    }
    return [
        Unit(
            piece.shard(recipe.shards),
            fingerprint(settings[piece.source], [identity(f) for f in piece.files], piece.part),
            partial(_sample_piece, piece),
            weight=context.sizes.slice_bytes if piece.part else sum(f.size for f in piece.files),
        )
        for piece in corpus.pieces
    ]


def _sample_piece(piece: Piece, context: Context, output: Output) -> None:
    context = _sized_for_copies(context, context.source(piece.source))
    already_read = output.resume().items("documents")["read"]
    batches = in_batches(islice(read_piece(context, piece), already_read, None), context)
    for first in batches:
        _write_block(chain([first], batches), piece, context, output)
        # Only a block read from an unchanged file may be reused.
        for file in piece.files:
            sources.require_unchanged(file)
        output.save(finished=False)


def _sized_for_copies(context: Context, source: Source) -> Context:
    """`tokenized` holds a record for every copy of a block's documents."""
    copies = max(1, math.ceil(keys.rate(context.recipe, source)))
    most = max(1, context.sizes.block_documents // copies)
    batch = min(most, context.sizes.batch_documents)
    return replace(
        context, sizes=replace(context.sizes, block_documents=most, batch_documents=batch)
    )


def read_piece(context: Context, piece: Piece) -> Iterator[Placed]:
    source, max_bytes = context.source(piece.source), context.recipe.sample.max_document_bytes
    for file in piece.files:
        sources.require_unchanged(file)
        place = keys.name_hash(source.name, file.place)
        records = sources.read(file, source, max_bytes, piece.part)
        for ordinal, record in enumerate(records, piece.part.first_ordinal if piece.part else 0):
            if record.problem and source.on_bad_record == "fail":
                sources.require_unchanged(file)
                raise PretokError(
                    f"{source.name}: {file.name}, line {record.line} {record.problem.detail}\n"
                    "Set `on_bad_record: skip` on this source to count such records and go on."
                )
            yield file.name, place, ordinal, record
        sources.require_unchanged(file)


def in_batches(records: Iterator[Placed], context: Context) -> Iterator[list[Placed]]:
    max_bytes, max_documents = context.sizes.batch_bytes, context.sizes.batch_documents
    batch, size = [], 0
    for placed in records:
        batch.append(placed)
        size += len(placed[3].text)
        if size >= max_bytes or len(batch) >= max_documents:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _write_block(
    batches: Iterator[list[Placed]], piece: Piece, context: Context, output: Output
) -> None:
    """Take batches until the block is full, and leave the rest for the next."""
    sizes, source = context.sizes, context.source(piece.source)
    rate = keys.rate(context.recipe, source)
    counts: Counter[str] = Counter()
    hashes, skipped, bytes_read, bytes_kept = [], [], 0, 0
    with output.run(TEXTS, compression="lz4") as block:
        for batch in batches:
            texts = as_texts(source.name, batch)
            kept = keys.Identities.of(context.recipe, texts).kept(rate, copy=0)
            sampled = texts if kept.all() else texts.filter(kept)
            positions = np.arange(block.records, block.records + len(sampled), dtype=np.uint64)
            block.write(sampled.set_column(0, "key", pa.array(positions)))
            hashes.append(sampled["text_hash"])
            bad = [(source.name, f, r.line, r.problem.reason) for f, _, _, r in batch if r.problem]
            skipped += bad
            counts["read"] += len(batch)
            counts["empty"] += sum(not r.text and not r.problem for *_, r in batch)
            counts["repaired"] += sum(record.repaired for *_, record in batch)
            counts["not_sampled"] += int((~kept).sum())
            bytes_read += _text_bytes(texts)
            bytes_kept += _text_bytes(sampled)
            share = max(
                bytes_kept / sizes.block_bytes,
                bytes_read / sizes.block_bytes / _MAX_READ_PER_BLOCK,
                (block.records + len(skipped)) / sizes.block_documents,
            )
            if share >= 1:
                break
    counts.update(f"skipped_{reason}" for *_, reason in skipped)
    for item, amount in {**counts, "sampled": block.records}.items():
        output.count("documents", item, amount, source.name)
    output.count("bytes", "sampled", bytes_kept, source.name)
    output.table("text_hashes", [pa.record_batch({"text_hash": pa.concat_arrays(hashes)})])
    if skipped:
        output.table("skipped", [pa.record_batch(list(zip(*skipped, strict=True)), SKIPPED)])


def as_texts(source: str, batch: list[Placed]) -> pa.RecordBatch:
    """The batch's documents, without its empty and its bad records."""
    good = [placed for placed in batch if placed[3].text]
    texts = [record.text for *_, record in good]
    columns = {
        "key": np.zeros(len(good), np.uint64),
        "source": pa.repeat(source, len(good)),
        "file": [placed[0] for placed in good],
        "line": [placed[3].line for placed in good],
        "ordinal": [placed[2] for placed in good],
        "id": [placed[3].id for placed in good],
        "text_hash": [xxhash.xxh3_128_digest(text) for text in texts],
        "place": [placed[1] for placed in good],
        "text": pa.array(texts, pa.binary()).view(pa.string()),
    }
    return pa.record_batch(columns, TEXTS)


def _text_bytes(texts: pa.RecordBatch) -> int:
    return int(pc.binary_length(texts["text"]).to_numpy().sum())
