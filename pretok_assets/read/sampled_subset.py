"""Read each piece, and keep the sampled documents in compressed blocks of bounded size.

A checkpoint follows every block, so a kill inside a huge file loses one block's work and the
time to read up to it again. A block's bytes depend on its documents alone: a file that was only
touched gives the same blocks, and nothing after this stage is redone.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pretok_assets.engine import keys
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.errors import PretokError
from pretok_assets.read import examples
from pretok_assets.read.checks import checks
from pretok_assets.read.kept_results import KeptResults, result_names
from pretok_assets.read.pieces import shard_of
from pretok_assets.read.reading import LocatedRecord, PieceReader
from pretok_assets.read.reserve import Reserve
from pretok_assets.recipe.model import Recipe, codes_of
from pretok_assets.recipe.source import Source, as_read
from pretok_assets.sources import Piece
from pretok_assets.sources.composing import Composer
from pretok_assets.sources.mapping import call_step
from pretok_assets.sources.memory import memory_limit
from pretok_assets.sources.model import Notes
from pretok_assets.steps.code import Code
from pretok_assets.store.ledger import LedgerItem, named
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.runs import RunWriter
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tables import ORIGIN, ORIGIN_SQL, RESERVE, STEP_SAMPLE, TEXT_HASHES, TEXTS
from pretok_assets.tokenizer.resolve import Vocabulary

_MAX_READ_PER_BLOCK = 16
"""With a small `fraction`, a block also ends after this many blocks' worth has been read."""

_NO_NOTES = Notes()
_SKIPPED = pa.schema([*ORIGIN[:3], ("reason", pa.string())])
_SKIPPED_FILES = pa.schema([*ORIGIN[:2], ("problem", pa.string())])


@dataclass(frozen=True)
class Settings:
    """How one source is read."""

    seed: int
    dedup: bool
    max_document_bytes: int
    share: float
    """The share of its documents to keep."""
    source: Source
    """The source without its paths, which enter no fingerprint."""
    composer: Composer | None
    codes: dict[str, Code]
    """The code of the `map` steps, by step."""
    lists_unsampled: bool
    reserved_texts: int
    validation_seed: int
    """These three say what is kept of the documents that are not sampled."""

    def result_names(self, piece: Piece) -> dict[str, str]:
        return result_names(self.source, self.codes, self.max_document_bytes, piece)


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> dict[str, Settings]:
    sample, settings = recipe.sample, {}
    for source in recipe.sources:
        share = min(keys.rate(sample, source), 1.0)
        reserved = recipe.split.validation_documents if share < 1 else 0
        settings[source.name] = Settings(
            seed=recipe.seed,
            dedup=sample.dedup,
            max_document_bytes=sample.max_document_bytes,
            share=share,
            source=as_read(source),
            composer=vocabulary.composer_of(source),
            codes=codes_of(recipe, source),
            lists_unsampled=share < 1 and bool(reserved or recipe.remove),
            reserved_texts=reserved,
            validation_seed=reserved and (recipe.split.seed or 0),
        )
    return settings


def _plan(settings: dict[str, Settings], inputs: Inputs) -> Iterator[Unit]:
    for piece in sorted(inputs.corpus.pieces, key=lambda piece: shard_of(piece, inputs.shards)):
        weight = (
            inputs.scratch.sizes.slice_bytes if piece.part else sum(f.size for f in piece.files)
        )
        shard, own = shard_of(piece, inputs.shards), settings[piece.source]
        yield Unit(shard, own, piece, weight, by_products=tuple(own.result_names(piece).values()))


@memory_limit()
def _make(settings: Settings, piece: Piece, writer: UnitWriter) -> None:
    source, sizes = settings.source, writer.sizes
    reader = PieceReader(source, settings.max_document_bytes, settings.composer, sizes, writer.note)
    calls = {
        name: KeptResults(
            partial(call_step, source, name, settings.codes[name]),
            writer.by_product(fingerprint),
            reader.require_unchanged,
            skips=source.on_bad_record == "skip",
        )
        for name, fingerprint in settings.result_names(piece).items()
    }
    dropped, already_read = (
        examples.Examples(source),
        writer.resume().ledger.items("documents")["read"],
    )
    records = dropped.watch(reader.read(piece, calls))
    batches = _in_batches(islice(records, already_read, None), sizes)
    try:
        for first in batches:
            _write_block(chain([first], batches), settings, writer)
            # Only a block read from an unchanged file may be reused.
            reader.require_unchanged()
            writer.save(finished=False)
    except PretokError:
        for kept in calls.values():
            kept.save()
        raise
    for name, kept in calls.items():
        kept.save()
        writer.table("step_samples", kept.sample, side=f"{source.name}/{name}")
    writer.table("examples", dropped.batches())
    if source.on_bad_file == "skip":
        writer.count("files", "listed", len(piece.files), source.name)
        writer.count("files", "bad", len(reader.bad_files), source.name)
        rows = [file._asdict() for file in reader.bad_files]
        writer.table(
            "skipped_files", [pa.RecordBatch.from_pylist(rows, _SKIPPED_FILES)] * bool(rows)
        )


def _in_batches(records: Iterator[LocatedRecord], sizes: Sizes) -> Iterator[list[LocatedRecord]]:
    max_bytes, max_documents = sizes.batch_bytes, sizes.batch_documents
    batch, size = [], 0
    for each in records:
        batch.append(each)
        size += len(each.record.text) + len(each.record.dropped_text)
        if size >= max_bytes or len(batch) >= max_documents:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _write_block(
    batches: Iterator[list[LocatedRecord]], settings: Settings, writer: UnitWriter
) -> None:
    """Take batches until the block is full, and leave the rest for the next."""
    source, sizes = settings.source, writer.sizes
    counts: Counter[str] = Counter()
    hashes, skipped, fields, bytes_read, bytes_kept = [], [], list[str](), 0, 0
    reserve = Reserve(settings.reserved_texts)
    with writer.run(TEXTS, compression="lz4") as block:
        for batch in batches:
            texts = _as_texts(source.name, batch)
            drawn = keys.draw_documents(settings.seed, "keep", texts, settings.dedup)
            kept = keys.is_below(drawn, settings.share)
            _append(block, sampled := texts if kept.all() else texts.filter(kept))
            listed = _as_hashes(source, texts, kept)
            hashes.append(listed if settings.lists_unsampled else listed.filter(kept))
            if settings.reserved_texts:
                draws = keys.draw_for_validation(listed, settings.validation_seed)
                reserve.offer(texts.filter(~kept), draws[~kept])
            if isinstance(source.repeat, str):
                fields += compress((r.repeat_fields for *_, r in batch if r.text), kept)
            bad = [(source.name, f, r.line, r.problem.reason) for f, _, _, r in batch if r.problem]
            skipped += bad
            counts["read"] += len(batch)
            counts.update(filtered := [r.dropped_as for *_, r in batch if r.dropped_as])
            counts.update(f"changed_{name}" for *_, record in batch for name in record.changed_by)
            counts["empty"] += len(batch) - len(texts) - len(bad) - len(filtered)
            counts["repaired"] += sum(record.repaired for *_, record in batch)
            counts["fim"] += len(sampled) - sampled["original"].null_count
            counts["not_sampled"] += int((~kept).sum())
            for name in (name for *_, record in batch for name in record.noted):
                writer.count("fields", named(name), 1, source.name)
            bytes_read += _text_bytes(texts)
            bytes_kept += _text_bytes(sampled)
            share = max(
                max(bytes_kept, reserve.bytes, bytes_read / _MAX_READ_PER_BLOCK)
                / sizes.block_bytes,
                max(block.records + len(skipped), reserve.documents) / sizes.block_documents,
                counts["read"] / _MAX_READ_PER_BLOCK / sizes.block_documents,
            )
            if share >= 1:
                break
    if reserved := reserve.lowest():
        with writer.run(TEXTS, RESERVE, compression="lz4") as run:
            for texts in reserved:
                _append(run, texts)
    counts.update(f"skipped_{reason}" for *_, reason in skipped)
    counts.update(sampled=block.records + reserve.documents, reserved=reserve.documents)
    counts["not_sampled"] -= reserve.documents
    for item, amount in counts.items():
        writer.count("documents", item, amount, source.name)
    writer.count("bytes", "sampled", bytes_kept + sum(map(_text_bytes, reserved)), source.name)
    writer.table("text_hashes", hashes)
    if fields:
        writer.table("fields", [pa.record_batch({"fields": fields})], block.run.data.checksum)
    if skipped:
        writer.table("skipped", [pa.record_batch(list(zip(*skipped, strict=True)), _SKIPPED)])


def _append(block: RunWriter, texts: pa.RecordBatch) -> None:
    positions = np.arange(block.records, block.records + len(texts), dtype=np.uint64)
    block.write(texts.set_column(0, "key", pa.array(positions)))


def _as_hashes(source: Source, texts: pa.RecordBatch, is_sampled: Any) -> pa.RecordBatch:
    said = pa.nulls(len(texts))
    if source.chat:
        said = list(map(xxhash.xxh3_128_digest, texts["gist"].cast(pa.binary()).to_pylist()))
    ids = pc.if_else(pc.equal(texts["id"], ""), texts["file"], texts["id"])
    return pa.record_batch([ids, texts["text_hash"], said, is_sampled], TEXT_HASHES)


def _as_texts(source: str, batch: list[LocatedRecord]) -> pa.RecordBatch:
    """The batch's documents, without its empty and its bad records."""
    good = [each for each in batch if each.record.text]
    texts, notes = [each.record.text for each in good], [each.record.notes for each in good]
    columns = {
        "key": np.zeros(len(good), np.uint64),
        "source": pa.repeat(source, len(good)),
        "file": [each.file for each in good],
        "line": [each.record.line for each in good],
        "ordinal": [each.ordinal for each in good],
        "id": [each.record.id for each in good],
        "text_hash": [xxhash.xxh3_128_digest(r.notes.original or r.text) for *_, r in good],
        "file_hash": [each.file_hash for each in good],
        "text": pa.array(texts, pa.binary()).view(pa.string()),
    }
    if any(each != _NO_NOTES for each in notes):
        columns |= dict(zip(Notes._fields, zip(*notes, strict=True), strict=True))
    else:
        columns |= {name: pa.nulls(len(good), TEXTS.field(name).type) for name in Notes._fields}
    return pa.record_batch(columns, TEXTS)


def _text_bytes(texts: pa.RecordBatch) -> int:
    return int(pc.binary_length(texts["text"]).to_numpy().sum())


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return TEXTS


STAGE = Stage(
    name="sampled_subset",
    description="The documents that the sample keeps, in compressed blocks.",
    version=6,
    inputs={"raw_corpus": "all shards"},
    settings=_settings,
    plan=_plan,
    make=_make,
    checks=checks,
    columns=_columns,
    meanings={
        "key": "Decides the record's position in this stage.",
        "line": "The document's line or row in its file.",
        "ordinal": "The document's number in its file.",
        "id": "The record's `id_field`, where it has one.",
        "text_hash": "A 128-bit hash of the text.",
        "file_hash": "A hash of the file's name within its source.",
        "text": "The document.",
        "gist": "The text without its template's wording or system messages, if it has any.",
        "original": "The text before `fim`, if that changed it. `text_hash` is then of this.",
        "written_at": "The bytes of the template's special tokens, if a field spells others.",
        "loss_at": "The bytes at which each reply begins and ends, under `loss: assistant`.",
        "excerpts": "A few words of each message, by which a check confirms the mask.",
    },
    tables={
        "skipped": _SKIPPED,
        "skipped_files": _SKIPPED_FILES,
        "text_hashes": TEXT_HASHES,
        "fields": pa.schema({"fields": "string"}),
        "examples": examples.EXAMPLES,
        "step_samples": STEP_SAMPLE,
    },
    views={
        "sampled_subset": f"SELECT {ORIGIN_SQL}, text FROM _sampled_subset",
        "skipped": "FROM _skipped",
        "skipped_files": "FROM _skipped_files",
        "_filtered": examples.VIEW,
    },
    ledger=(
        LedgerItem("read", "adds", "read"),
        LedgerItem("filtered", "drops", "filtered out by where"),
        LedgerItem("empty", "drops", "empty"),
        LedgerItem("skipped", "drops", "skipped"),
        LedgerItem("not_sampled", "drops", "not sampled"),
        LedgerItem("sampled", "passes"),
        LedgerItem("reserved", "aside"),
        LedgerItem("repaired", "aside", "had a lone surrogate mended"),
        LedgerItem("changed", "aside", "had their text changed by a step"),
        LedgerItem("fim", "aside", "rearranged for fill-in-the-middle"),
    ),
    stores="text",
)
