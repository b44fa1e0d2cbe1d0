"""Encode each block, and write its documents as a run in shuffled order.

It knows nothing of splits or repeats, so changing those encodes nothing again. With `dedup`, equal
texts get the same key, so that `mixed` finds them together.
Memory: one block's token ids.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.engine import keys
from pretok_assets.engine.context import stored_reference, tokenizer_file
from pretok_assets.engine.counting import count_by_source
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.recipe.model import Recipe
from pretok_assets.store import tables
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import MASKED, ORIGIN_NAMES, ORIGIN_SQL, TEXTS, documents_schema
from pretok_assets.store.tokens import Ids, Ints, TokenTable, as_lists, edges_of
from pretok_assets.tokenize.checks.ids import checks
from pretok_assets.tokenize.composed import as_conversations, as_documents
from pretok_assets.tokenize.masks import masked_stretches
from pretok_assets.tokenize.measures import find, measure_documents
from pretok_assets.tokenizer.encoded import Encoded
from pretok_assets.tokenizer.engines import encoder_for
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Settings:
    seed: int
    dedup: bool
    min_tokens: int
    splits_special: bool
    vocabulary: Vocabulary
    composed_by: dict[str, str]
    """`chat` or `template`, for each source whose special tokens are written by one. A unit has
    at most its own source."""


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    return Settings(
        seed=recipe.seed,
        dedup=recipe.sample.dedup,
        min_tokens=recipe.tokenize.min_tokens,
        splits_special=recipe.tokenize.splits_special,
        vocabulary=replace(
            vocabulary, pad_id=None, auto_disagreement=None, chat=None, templates={}
        ),
        composed_by={
            s.name: "chat" if s.chat else "template"
            for s in recipe.sources
            if vocabulary.composer_of(s)
        },
    )


def _plan(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for manifest in inputs.manifests["sampled_subset"]:
        for block in (run for run in manifest.runs if run.records):
            own = {
                name: key for name, key in settings.composed_by.items() if name == manifest.source
            }
            yield Unit(inputs.shard, replace(settings, composed_by=own), block, block.data.size)


def _make(settings: Settings, block: Run, writer: UnitWriter) -> None:
    schema, sizes = documents_schema(settings.vocabulary.dtype), writer.sizes
    encoded = TokenTable.of(_encode_block(block, settings, writer), schema)
    order = np.argsort(encoded.records["sort_key"].to_numpy(), kind="stable")
    is_short = encoded.length[order] < settings.min_tokens
    short, documents = encoded.take(order[is_short]), encoded.take(order[~is_short])
    for item, table in {"encoded": encoded, "too_short": short, "tokenized": documents}.items():
        count_by_source(writer, item, "", table.records["source"], tokens=table.length)

    checksum, measured = block.data.checksum, []
    with writer.run(schema) as run:
        for unnumbered in documents.batches(sizes.batch_tokens):
            numbers = np.arange(run.records, run.records + len(unnumbered), dtype=np.uint64)
            batch = unnumbered.append_column("key", pa.array(numbers))
            run.write(batch.select(schema.names), sizes.segment_bytes)
            measured.append(_describe(batch, checksum, settings.vocabulary))
    writer.table("documents", measured, side=checksum)
    if len(short):
        writer.table("dropped", [_as_dropped(short)])


def _encode_block(block: Run, settings: Settings, writer: UnitWriter) -> Iterator[pa.RecordBatch]:
    vocabulary, kind = settings.vocabulary, next(iter(settings.composed_by.values()), None)
    load = partial(stored_reference, writer.store, tokenizer_file(vocabulary))
    reference = load(settings.splits_special and not kind)
    marks = replace(vocabulary, eos_id=None) if kind == "chat" else vocabulary
    for texts in read_segments(writer.store, block, TEXTS):
        whole = encoded = encoder_for(reference).encode(strings := texts["text"].to_pylist())
        if encoded.fallback_reason:
            writer.note(
                f"{encoded.fallback_reason}, so the reference engine stepped in. "
                "The ids are the same; it is only slower."
            )
        if kind == "chat":
            encoded = as_conversations(encoded, strings, vocabulary, reference)
        elif kind:
            encoded = as_documents(encoded, texts, vocabulary, load)
        ids, lengths = frame(encoded, marks)
        masked = pa.nulls(len(texts), MASKED.type)
        if texts["loss_at"].null_count < len(texts):
            masked = masked_stretches(texts, whole, reference, vocabulary.bos_id, lengths)
        columns = {
            **{name: texts[name] for name in ORIGIN_NAMES},
            "sort_key": keys.draw_documents(settings.seed, "order", texts, settings.dedup),
            "position": texts["key"],
            "bytes": pc.binary_length(texts["text"]),
            "eos_in_text": _offsets_of(vocabulary.eos_id, encoded, vocabulary),
            "bos_in_text": pc.list_value_length(
                _offsets_of(vocabulary.bos_id, encoded, vocabulary)
            ),
            "masked": masked,
            "tokens": as_lists(ids, lengths),
        }
        yield pa.record_batch(columns)


def frame(encoded: Encoded, vocabulary: Vocabulary) -> tuple[Ids, Ints]:
    """Put BOS before each document and EOS after it, where the recipe asks for them."""
    bos, eos = (
        np.array([] if id_ is None else [id_], vocabulary.dtype)
        for id_ in (vocabulary.bos_id, vocabulary.eos_id)
    )
    # Join the ids as byte strings, which Arrow does several times as fast as NumPy can insert.
    ids, edges = encoded.ids.astype(vocabulary.dtype), edges_of(encoded.lengths) * vocabulary.width
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(ids)]
    documents = pa.Array.from_buffers(pa.large_binary(), len(encoded.lengths), buffers)
    first, last, between = (pa.scalar(bytes(each), documents.type) for each in (bos, eos, b""))
    joined = pc.binary_join_element_wise(first, documents, last, between).buffers()[2]
    lengths = encoded.lengths + len(bos) + len(eos)
    return np.frombuffer(joined, vocabulary.dtype, lengths.sum()), lengths


def _offsets_of(id_: int | None, encoded: Encoded, vocabulary: Vocabulary) -> pa.ListArray:
    """Find where the text itself encoded to this id, as offsets that allow for an added BOS."""
    edges = edges_of(encoded.lengths)
    positions = find(encoded.ids, set() if id_ is None else {id_})
    document = edges.searchsorted(positions, "right") - 1
    offsets = positions - edges[document] + (vocabulary.bos_id is not None)
    return as_lists(offsets.astype(np.int32), np.bincount(document, minlength=len(edges) - 1))


def _as_dropped(short: TokenTable) -> pa.RecordBatch:
    columns = {
        **{name: short.records[name] for name in ORIGIN_NAMES},
        "reason": pa.repeat("too_short", len(short)),
        "evidence": [f"a length of {length}" for length in short.length.tolist()],
        "offset": np.zeros_like(short.length),
        "length": short.length,
    }
    return pa.record_batch(columns)


def _describe(batch: pa.RecordBatch, block: str, vocabulary: Vocabulary) -> pa.RecordBatch:
    """Build the `documents` table: each document's origin, its counts and its measured tokens."""
    columns = {
        **{name: batch[name] for name in (*ORIGIN_NAMES, "bytes", "position", "bos_in_text")},
        "key": batch["sort_key"],
        "number": batch["key"],
        "block": pa.repeat(block, len(batch)),
        "eos_in_text": pc.list_value_length(batch["eos_in_text"]),
        **measure_documents(batch, vocabulary),
    }
    return pa.record_batch(columns)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return documents_schema(dtype)


_MEASURES = tables.integers(
    *("number", "position", "bytes", "eos_in_text", "bos_in_text"),
    *("tokens", "first_id", "last_id", "max_id"),
    *("eos_ids", "bos_ids", "unknown_ids", "special_ids"),
)
STAGE = Stage(
    name="tokenized",
    description="Each document's token ids, with BOS and EOS, sorted for the document shuffle.",
    version=4,
    inputs={"sampled_subset": "same shard"},
    settings=_settings,
    plan=_plan,
    make=_make,
    checks=checks,
    columns=_columns,
    meanings={
        "eos_in_text": "Where the text itself encoded to EOS.",
        "masked": "Where each stretch that is not trained on begins and ends.",
        "tokens": "Token ids: 16 bits each where the vocabulary allows, else 32.",
    },
    tables={
        "documents": pa.schema([tables.KEY, *tables.ORIGIN, ("block", pa.string()), *_MEASURES]),
        "dropped": tables.DROPPED,
    },
    views={
        "tokenized": f"SELECT {ORIGIN_SQL}, tokens AS input_ids FROM _tokenized",
        "documents": f"SELECT shard, {ORIGIN_SQL}, bytes, tokens FROM _documents",
    },
    ledger=(
        LedgerItem("sampled", "receives"),
        LedgerItem("encoded", "adds", "encoded", ("tokens",)),
        LedgerItem("too_short", "drops", "too short"),
        LedgerItem("tokenized", "passes"),
    ),
    stores="documents",
)
