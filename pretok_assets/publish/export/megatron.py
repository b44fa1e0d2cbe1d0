"""Megatron's indexed dataset: tokens end to end in `.bin`, a sequence per document in `.idx`."""

import shlex
import struct
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from pretok_assets.publish.export.documents import Documents, plan_documents, refusal_of_documents
from pretok_assets.publish.export.format import (
    TOKENIZER,
    ExportFormat,
    Job,
    Tokens,
    Written,
    role_of,
    split_in,
)
from pretok_assets.store.tokens import Ints, edges_of, flat_ids

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_DTYPE_CODES = {"<u2": 8, "<i4": 4}
_WIDE_FROM = 65_500
"""The vocabulary size from which Megatron uses 32 bits, so that these files merge with its own."""
_IN_PHASES = (
    "# Set SEQ_LENGTH and GLOBAL_BATCH_SIZE in your shell. Megatron saves and exits when the phase "
    "ends.\n"
)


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


def _stems(written: Written, role: str) -> dict[str, int]:
    folders = (folder for folder in written if role_of(folder, written) == role)
    return {stem: tokens for folder in folders for stem, tokens in written[folder].items()}


def _listings(job: Job, written: Written) -> dict[str, object]:
    """Make the blends. Weights let a run go past one epoch, but `--full-validation` allows none."""

    def weighted(stems: dict[str, int]) -> list[str] | None:
        return [word for stem in stems for word in (str(stems[stem]), job.url(stem))] or None

    valid = [job.url(stem) for stem in _stems(written, "val")] or None
    held_out = {"valid": valid, "test": weighted(_stems(written, "test"))}
    blends = _blends(written).items()
    return {name: {"train": weighted(written[folder]), **held_out} for folder, name in blends}


def _phase_flags(tokens: list[int]) -> list[str]:
    """Give each phase the whole iterations that its tokens fill, in the shell's arithmetic."""
    iterations = [f"{own} / SEQ_LENGTH / GLOBAL_BATCH_SIZE" for own in tokens]
    *transitions, end = accumulate(iterations, "{} + {}".format)
    return [
        "--seq-length $SEQ_LENGTH --global-batch-size $GLOBAL_BATCH_SIZE",
        f"--train-samples $((GLOBAL_BATCH_SIZE * ({end})))",
        "--phase-transition-iterations " + ",".join(f"$(({each}))" for each in transitions),
    ]


def _configuration(job: Job, written: Written) -> str:
    names, blocks = _blends(written), []
    tokens = {folder: sum(written[folder].values()) for folder in names}
    # Megatron knows its cached indexes by the files' paths, and not by their contents.
    home, cache, more = job.folder.url, f"{job.folder.url}-cache/{job.version}", []
    if home.startswith("s3://"):
        home = f"megatron-{job.build}"
        cache = f"{home}/cache"
        blocks.append(
            "# Megatron opens the blend and the tokenizer on disk. In a folder that all nodes "
            "share, first run:\n"
            f"#   aws s3 cp --recursive {shlex.quote(job.folder.url)} {home} "
            "--exclude '*.bin' --exclude '*.idx'"
        )
        more += [f"--object-storage-cache-path {home}/indexes", "--no-mmap-bin-files"]
    valid = _stems(written, "val").values()
    more.append("--full-validation" if valid else "--eval-iters 0")
    if valid and min(valid) <= job.context.recipe.pack.length:
        blocks.append(f"# --seq-length must be under {min(valid):,}, the smallest file of `valid`.")
    if len(names) > 1:
        more += _phase_flags(list(tokens.values()))
    for folder, name in names.items():
        flags = [
            f"--per-split-data-args-path {shlex.quote(f'{home}/{name}')}",
            "--tokenizer-type HuggingFaceTokenizer",
            f"--tokenizer-model {shlex.quote(f'{home}/{TOKENIZER}')}",
            f"--data-cache-path {shlex.quote(cache)}",
            *more,
        ]
        title = f"# {folder}, for {tokens[folder]:,} tokens\n{_IN_PHASES}" if len(names) > 1 else ""
        blocks.append(title + " \\\n".join(flags))
    return "\n\n".join(blocks)


FORMAT = ExportFormat(
    plan=plan_documents,
    write=_write,
    suffixes=(".bin", ".idx"),
    configuration=_configuration,
    refusal=refusal_of_documents,
    listings=_listings,
)
