"""Megatron's indexed dataset: tokens end to end in `.bin`, a sequence per document in `.idx`."""

import shlex
import struct
from collections.abc import Iterator

import numpy as np

from pretok_assets.publish.export.documents import Documents, plan_documents, refusal_of_documents
from pretok_assets.publish.export.format import (
    TOKENIZER,
    ExportFormat,
    Job,
    Tokens,
    Written,
    split_in,
)
from pretok_assets.store.tokens import Ints, edges_of, flat_ids

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_DTYPE_CODES = {"<u2": 8, "<i4": 4}
_WIDE_FROM = 65_500
"""The vocabulary size from which Megatron uses 32 bits, so that these files merge with its own."""


def _write(job: Job, part: Documents) -> Tokens:
    if (batches := part.read(job.context)) is None:
        return {}
    dtype, lengths = "<u2" if job.context.vocabulary.size < _WIDE_FROM else "<i4", []
    with job.target.create(f"{part.stem}.bin") as tokens:
        for batch in batches:
            ids, batch_lengths = flat_ids(batch["tokens"])
            tokens.write(ids.astype(dtype, copy=False).data)
            lengths.append(batch_lengths)
    with job.target.create(f"{part.stem}.idx") as index:
        for section in index_sections(np.concatenate(lengths), dtype):
            index.write(section)
    return {part.folder: tokens.stored.size // np.dtype(dtype).itemsize}


def index_sections(lengths: Ints, dtype: str) -> Iterator[bytes]:
    """The header, lengths in tokens, offsets in bytes, and each document's first sequence."""
    count = len(lengths)
    yield _HEADER.pack(_MAGIC, _VERSION, _DTYPE_CODES[dtype], count, count + 1)
    yield lengths.astype("<i4").tobytes()
    yield (edges_of(lengths)[:-1] * np.dtype(dtype).itemsize).astype("<i8").tobytes()
    yield np.arange(count + 1, dtype="<i8").tobytes()


def _blends(written: Written) -> dict[str, str]:
    """Name a blend file for each training folder. There is one such folder, or one per phase."""
    trained = (folder for folder in written if split_in(folder) == "train")
    return {
        folder: f"blend{folder.removeprefix('train').replace('/', '-')}.json" for folder in trained
    }


def _listings(job: Job, written: Written) -> dict[str, object]:
    """Make the blends, weighting files by tokens. Unweighted, Megatron stops after one epoch."""

    def blend(*folders: str) -> list[str]:
        stems = (pair for folder in folders for pair in written[folder].items())
        return [word for stem, tokens in stems for word in (str(tokens), job.url(stem))]

    names = _blends(written)
    valid = blend(*(folder for folder in written if folder not in names)) or None
    return {
        name: {"train": blend(folder), "valid": valid, "test": None}
        for folder, name in names.items()
    }


def _configuration(job: Job, written: Written) -> str:
    names, blocks = _blends(written), []
    home, on_s3 = job.folder.url, []
    if home.startswith("s3://"):
        # A folder for each build, or Megatron would use the indexes that it cached for another.
        home = f"megatron-{job.build}"
        blocks.append(
            "# Megatron opens the blend and the tokenizer on disk. In a folder that all nodes "
            "share, first run:\n"
            f"#   aws s3 cp --recursive {shlex.quote(job.folder.url)} {home} "
            "--exclude '*.bin' --exclude '*.idx'"
        )
        on_s3 = [
            f"--object-storage-cache-path {home}/indexes",
            f"--data-cache-path {home}/cache",
            "--no-mmap-bin-files",
        ]
    for folder, name in names.items():
        flags = [
            f"--per-split-data-args-path {shlex.quote(f'{home}/{name}')}",
            "--tokenizer-type HuggingFaceTokenizer",
            f"--tokenizer-model {shlex.quote(f'{home}/{TOKENIZER}')}",
            *on_s3,
            *(["--eval-iters 0"] if len(written) == len(names) else []),
        ]
        title = f"# {folder}, for {sum(written[folder].values()):,} tokens\n"
        blocks.append(title * (folder != "train") + " \\\n".join(flags))
    return "\n\n".join(blocks)


FORMAT = ExportFormat(
    plan=plan_documents,
    write=_write,
    suffixes=(".bin", ".idx"),
    configuration=_configuration,
    refusal=refusal_of_documents,
    listings=_listings,
)
