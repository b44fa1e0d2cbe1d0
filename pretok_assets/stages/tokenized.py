"""Encode each block, and write its documents as a run in shuffled order.

This is the writing half of the document shuffle. A repeated document is encoded once, and each
copy gets its own key. Memory: one block's token ids.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.stages import keys
from pretok_assets.stages.context import Context, Unit
from pretok_assets.stages.documents import count_by_source, in_order
from pretok_assets.stages.measures import IdCounts, find, measure_documents
from pretok_assets.store.manifests import Manifest, Output
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import ORIGIN_NAMES, TEXTS, documents_schema
from pretok_assets.store.tokens import Ids, Ints, TokenTable, as_lists, edges_of
from pretok_assets.tokenizer.engines import Encoded
from pretok_assets.tokenizer.resolve import Vocabulary


def plan(context: Context, shard: int, sampled: list[Manifest]) -> list[Unit]:
    recipe, vocabulary = context.recipe, context.vocabulary
    settings = fingerprint(
        (vocabulary.sha256, vocabulary.bos_id, vocabulary.eos_id, vocabulary.unk_id),
        recipe.tokenize.model_dump(exclude={"tokenizer", "revision", "eos", "bos"}),
        (recipe.seed, recipe.sample.dedup),
        recipe.split.test_fraction if recipe.split.by == "document" else 0.0,
    )
    units = []
    for manifest in sampled:
        for block in (run for run in manifest.runs if run.records):
            source = context.source(manifest.ledger.entries[0].source)
            # Below 1 the rate chose the block's documents, and has no more to say.
            rate = max(keys.rate(recipe, source), 1.0)
            make = partial(_tokenize_block, block, source.name, rate)
            name = fingerprint(settings, rate, block.data.checksum)
            units.append(Unit(shard, name, make, weight=block.data.size))
    return units


def _tokenize_block(block: Run, source: str, rate: float, context: Context, output: Output) -> None:
    recipe, vocabulary, sizes = context.recipe, context.vocabulary, context.sizes
    schema = documents_schema(vocabulary.dtype)
    encoded = TokenTable.of(_encode_block(block, context, output), schema)
    documents = _copies(encoded, source, rate, context, output)
    order, duplicates = in_order(documents.records, recipe)
    _count(output, "duplicate", documents.take(duplicates), context)
    documents = documents.take(order)
    _count(output, "tokenized", documents, context)

    id_counts, measured = IdCounts(), []
    with output.run(schema) as run:
        for batch in documents.batches(sizes.batch_tokens):
            run.write(batch.select(schema.names), sizes.segment_bytes)
            id_counts.add(batch["tokens"].flatten().to_numpy())
            measured.append(_describe(batch, block, vocabulary))
    output.table("documents", measured)
    output.table("ids_in", [id_counts.as_batch("tokenized")])


def _encode_block(block: Run, context: Context, output: Output) -> Iterator[pa.RecordBatch]:
    encoder, vocabulary = context.encoder(), context.vocabulary
    for texts in read_segments(context.store, block, TEXTS):
        encoded = encoder.encode(texts["text"].to_pylist())
        if encoded.detour:
            output.note(
                f"{encoded.detour}, so the reference engine stepped in. "
                "The ids are the same; it is only slower."
            )
        columns = {
            **{name: texts[name] for name in (*ORIGIN_NAMES, "place")},
            "position": texts["key"],
            "bytes": pc.binary_length(texts["text"]),
            "eos_in_text": _offsets_of(vocabulary.eos_id, encoded, vocabulary),
            "bos_in_text": pc.list_value_length(
                _offsets_of(vocabulary.bos_id, encoded, vocabulary)
            ),
            "tokens": as_lists(*frame(encoded, vocabulary)),
        }
        yield pa.record_batch(columns)


def frame(encoded: Encoded, vocabulary: Vocabulary) -> tuple[Ids, Ints]:
    """Put BOS before each document and EOS after it, where the recipe asks for them."""
    edges = edges_of(encoded.lengths)
    marks = [(edges[:-1], vocabulary.bos_id), (edges[1:], vocabulary.eos_id)]
    wanted = [(where, id_) for where, id_ in marks if id_ is not None]
    ids = encoded.ids.astype(vocabulary.dtype)
    if wanted:
        # Interleaved, so that one document's EOS goes in ahead of the next one's BOS.
        where = np.column_stack([where for where, _ in wanted]).ravel()
        ids = np.insert(ids, where, np.tile([id_ for _, id_ in wanted], len(encoded.lengths)))
    return ids, encoded.lengths + len(wanted)


def _offsets_of(id_: int | None, encoded: Encoded, vocabulary: Vocabulary) -> pa.ListArray:
    """Where the text itself gave this id, as offsets into each framed document."""
    edges = edges_of(encoded.lengths)
    positions = find(encoded.ids, set() if id_ is None else {id_})
    document = edges.searchsorted(positions, "right") - 1
    offsets = positions - edges[document] + (vocabulary.bos_id is not None)
    return as_lists(offsets.astype(np.int32), np.bincount(document, minlength=len(edges) - 1))


def _copies(
    encoded: TokenTable, source: str, rate: float, context: Context, output: Output
) -> TokenTable:
    """Drop what is too short, repeat what the rate asks for, and give every copy its key."""
    identities = keys.Identities.of(context.recipe, encoded.records)
    held_out = identities.held_out(context.recipe)
    long_enough = encoded.length >= context.recipe.tokenize.min_tokens
    chosen = [long_enough]
    for copy in range(1, math.ceil(rate)):
        chosen.append(long_enough & ~held_out & identities.kept(rate, copy))

    counted = {"encoded": [np.ones_like(held_out)], "too_short": [~long_enough]}
    for item, masks in {**counted, "repeated": chosen[1:]}.items():
        for mask in masks:
            output.count("documents", item, mask.sum(), source)
            output.count("tokens", item, encoded.length[mask].sum(), source)

    copies, indices = np.nonzero(chosen)
    order = np.concatenate([identities.order(c, held_out)[mask] for c, mask in enumerate(chosen)])
    table = encoded.take(indices)
    records = table.records.append_column("key", pa.array(order))
    return replace(table, records=records.append_column("copy", pa.array(copies, pa.int32())))


def _count(output: Output, item: str, documents: TokenTable, context: Context) -> None:
    test = keys.is_test(documents.records["key"].to_numpy())
    for side, mask in zip(keys.SIDES, (~test, test), strict=True):
        names = documents.records["source"].filter(mask)
        count_by_source(output, context.recipe, item, side, names, tokens=documents.length[mask])


def _describe(batch: pa.RecordBatch, block: Run, vocabulary: Vocabulary) -> pa.RecordBatch:
    """A row per document: where its text is, what was recorded of it, and what it measures."""
    recorded = ["key", *ORIGIN_NAMES, "copy", "bytes", "position", "bos_in_text"]
    columns = {
        **{name: batch[name] for name in recorded},
        "block": pa.repeat(block.data.checksum, len(batch)),
        "eos_in_text": pc.list_value_length(batch["eos_in_text"]),
        **measure_documents(batch, vocabulary),
    }
    return pa.record_batch(columns)
