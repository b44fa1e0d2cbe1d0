"""Measure the documents at the starts of a few files, each standing for many like it.

Files are drawn in proportion to their size.
Cost: a file whose start is unlike the rest of it skews the estimate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa

from pretok_assets import sources
from pretok_assets.engine.context import Context
from pretok_assets.errors import InputError
from pretok_assets.recipe import Source
from pretok_assets.recipe.model import codes_of, source_named
from pretok_assets.sources import SourceFile
from pretok_assets.sources.fields import size_of
from pretok_assets.sources.mapping import call_step
from pretok_assets.store.sizes import MB
from pretok_assets.store.tokens import Ints
from pretok_assets.tokenizer.engines import Encoder, encoder_for

_STORED_BYTES, _HEAD_BYTES, _MIN_HEAD_BYTES = 32 * MB, 4 * MB, 1 * MB
_MAX_FILES, _MAPPED_RECORDS = 2000, 1000
_FAST_BYTES, _REFERENCE_BYTES = 24 * MB, 2 * MB
_EXCERPT_BYTES = 100_000


@dataclass(frozen=True)
class FileHead:
    """The documents at the start of one file."""

    source: Source
    weight: float
    """How many documents of the corpus each one stands for."""
    lengths: Ints
    text_bytes: int
    block_bytes_per_byte: float
    parquet_bytes_per_token: float
    records: int
    filtered: int
    bad_records: int
    problem: str | None
    """Where the first bad record is, and what is wrong with it."""
    names: tuple[str, ...]
    """The fields that were seen, where the source names any."""
    documents: pa.RecordBatch
    """What a `repeat` expression needs to know of each."""
    too_long: int
    loss_share: float
    fault: str | None = None
    """Why the file would be skipped."""
    is_copies: bool = False
    """Whether these are the copies that a `repeat` expression makes of another sample."""


def take_samples(context: Context, files: Sequence[SourceFile]) -> Iterator[FileHead]:
    recipe = context.recipe
    encoder = encoder_for(context.reference())
    stored_bytes = max(_STORED_BYTES // len(recipe.sources), 2 * _MIN_HEAD_BYTES)
    head_bytes = max(_HEAD_BYTES // len(recipe.sources), _MIN_HEAD_BYTES)
    for source in recipe.sources:
        chosen = _choose([f for f in files if f.source == source.name], stored_bytes, head_bytes)
        composer = context.vocabulary.composer_of(source)
        own = encoder_for(context.reference(splits_special=False)) if composer else encoder
        budget = (_FAST_BYTES if encoder.is_fast else _REFERENCE_BYTES) // len(recipe.sources)
        codes, max_bytes = codes_of(recipe, source), recipe.sample.max_document_bytes
        calls = {name: partial(call_step, source, name, code) for name, code in codes.items()}
        fetched = sources.fetched_ahead([file for file, _ in chosen], head_bytes)
        for (file, weight), ready in zip(chosen, fetched, strict=True):
            fault = None
            try:
                records, share = sources.read_head(ready, source, max_bytes, head_bytes)
            except InputError as error:
                if source.on_bad_file == "fail":
                    raise
                records, share, fault = [], 1.0, str(error)
            if calls and records:  # a step may be slow
                fewer = records[:: -(-len(records) * len(chosen) // _MAPPED_RECORDS)]
                records, share = (
                    fewer,
                    share * sum(map(size_of, fewer)) / sum(map(size_of, records)),
                )
            records = sources.shape_head(file, records, source, composer, max_bytes, calls)
            head = _measure(context, own, file, records, weight / share, budget // len(chosen))
            yield replace(head, fault=fault)


def _choose(
    files: list[SourceFile], stored_bytes: int, head_bytes: int
) -> list[tuple[SourceFile, float]]:
    """Choose files by systematic sampling on size, each with how many files it stands for."""
    sizes = np.array([max(file.size, 1) for file in files])
    if np.minimum(sizes, head_bytes).sum() <= stored_bytes and len(files) <= _MAX_FILES:
        return [(file, 1.0) for file in files]
    typical = np.average(np.minimum(sizes, head_bytes), weights=sizes)
    points = min(int(stored_bytes / typical), _MAX_FILES)
    step = sizes.sum() / points
    hit, hits = np.unique(
        np.cumsum(sizes).searchsorted((np.arange(points) + 0.5) * step), return_counts=True
    )
    return [(files[n], times * step / sizes[n]) for n, times in zip(hit, hits, strict=True)]


def _measure(
    context: Context,
    encoder: Encoder,
    file: SourceFile,
    records: list[sources.Record],
    weight: float,
    budget: int,
) -> FileHead:
    """Encode excerpts of evenly spaced documents, and apply their tokens per byte to the rest."""
    source, vocabulary = source_named(context.recipe, file.source), context.vocabulary
    good = [record for record in records if record.text]
    texts = [record.text for record in good]
    sizes = np.array([len(text) for text in texts], np.int64)
    excerpt = min(budget, _EXCERPT_BYTES)
    stride = 1 + int(np.minimum(sizes, excerpt).sum()) // max(budget, 1)
    excerpts = [text[:excerpt] for text in texts[::stride]]
    encoded = encoder.encode([text.decode(errors="ignore") for text in excerpts])
    per_byte = encoded.lengths / np.minimum(sizes[::stride], excerpt)
    ratios = np.full(len(texts), np.average(per_byte, weights=sizes[::stride]) if texts else 0.0)
    ratios[::stride] = per_byte
    marks = sum(id_ is not None for id_ in (vocabulary.bos_id, vocabulary.eos_id))
    if source.chat and excerpts:  # the template may already include BOS and EOS
        first = encoded.ids[: encoded.lengths[0]].tolist()
        marks -= (vocabulary.bos_id in first[:1]) + (vocabulary.chat_eos_id in first[-2:])
    lengths = np.rint(sizes * ratios).astype(np.int64) + marks
    text, ids = b"".join(excerpts), encoded.ids.astype(vocabulary.dtype).tobytes()
    bad = [f"{r.file or file.name}, line {r.line} {r.problem.detail}" for r in records if r.problem]
    is_kept = lengths >= context.recipe.tokenize.min_tokens
    is_too_long = (lengths > context.recipe.pack.length) & (source.loss != "all")
    is_kept &= ~is_too_long
    documents = {
        "source": pa.repeat(source.name, len(good)),
        "file": [record.file or file.name for record in good],
        "line": [record.line for record in good],
        "fields": [record.repeat_fields for record in good],
        "tokens": lengths,
        "weight": np.ceil(lengths * weight),
    }
    return FileHead(
        source,
        weight,
        lengths[is_kept],
        int(sizes.sum()),
        block_bytes_per_byte=len(pa.compress(text, "lz4")) / max(len(text), 1),
        parquet_bytes_per_token=len(pa.compress(ids, "zstd")) / max(len(encoded.ids), 1),
        records=len(records),
        filtered=sum(bool(record.dropped_as) for record in records),
        bad_records=len(bad),
        names=tuple(name for record in records for name in record.noted),
        problem=bad[0] if bad else None,
        documents=pa.record_batch(documents).filter(is_kept),
        too_long=int(is_too_long.sum()),
        loss_share=_loss_share(encoder, list(compress(good, is_kept))[::stride]),
    )


def _loss_share(encoder: Encoder, records: list[sources.Record]) -> float:
    """The share of these records' tokens that is trained on, by encoding the replies alone."""
    masked = [(r.text, r.notes.loss_at) for r in records if r.notes.loss_at]
    replies = [text[i:j] for text, at in masked for i, j in zip(at[::2], at[1::2], strict=True)]
    trained, whole = (
        len(encoder.encode([text.decode() for text in texts]).ids)
        for texts in (replies, [text for text, _ in masked])
    )
    return trained / whole if masked else 1.0
