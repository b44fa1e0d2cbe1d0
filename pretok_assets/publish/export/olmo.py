"""OLMo's token arrays: `.npy` with no NumPy header, and a line per document in `.csv.gz`.

A loss mask is one more array, of a boolean for each token, which is true where it is trained on.
"""

import csv
import io
import json
import re
import zlib
from contextlib import nullcontext

import numpy as np
import pyarrow as pa

from pretok_assets.engine.context import Context
from pretok_assets.publish.export.documents import Documents, plan_documents, refusal_of_documents
from pretok_assets.publish.export.format import TOKENIZER, ExportFormat, Job, Tokens, Written
from pretok_assets.recipe.model import masked_sources
from pretok_assets.store.tokens import Ints, edges_of, flat_ids, is_masked

_GZIP = 16 + zlib.MAX_WBITS
_ON_ONE_LINE = str.maketrans({"\n": r"\n", "\r": r"\r"})
"""Escapes line ends, since OLMo-core reads the table line by line and ignores quoting."""


def _dtype(context: Context) -> np.dtype[np.generic]:
    """The smallest type that holds the vocabulary. The file has no header, so OLMo assumes this."""
    return np.min_scalar_type(context.vocabulary.size - 1).newbyteorder("<")


def _mask_files(stem: str) -> list[str]:
    """They are in a folder of their own, so that no glob for the tokens finds them."""
    folder, _, number = stem.rpartition("/")
    return [f"{folder}/masks/labels_mask_part_{number}.npy"]


def _write(job: Job, part: Documents) -> Tokens:
    if (batches := part.read(job.context)) is None:
        return {}
    dtype, named = _dtype(job.context), job.context.recipe.output.source_names
    deflate, has_masks = zlib.compressobj(wbits=_GZIP), masked_sources(job.context.recipe)
    with (
        job.target.create(f"{part.stem}.npy") as tokens,
        job.target.create(f"{part.stem}.csv.gz") as table,
        job.target.create(_mask_files(part.stem)[0]) if has_masks else nullcontext() as mask,
    ):
        for batch in batches:
            ids, lengths = flat_ids(batch["tokens"])
            edges = tokens.tell() // dtype.itemsize + edges_of(lengths)
            table.write(deflate.compress(_describe(batch, edges, named)))
            tokens.write(ids.astype(dtype, copy=False).data)
            if mask:
                mask.write((~is_masked(batch["masked"], lengths)).data)
        table.write(deflate.flush())
    return {part.folder: tokens.stored.size // dtype.itemsize}


def _describe(batch: pa.RecordBatch, edges: Ints, named: bool) -> bytes:
    """The table's CSV lines: each document's start, end, id, source file and line."""
    ids, files = (
        [(name or "").translate(_ON_ONE_LINE) for name in batch[column].to_pylist()]
        if named
        else [""] * len(batch)
        for column in ("id", "file")
    )
    columns = edges[:-1].tolist(), edges[1:].tolist(), ids, files, batch["line"].to_pylist()
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue().encode()


def _refusal(context: Context) -> str | None:
    if context.vocabulary.eos_id is None:
        return (
            "OLMo finds where documents end by their EOS, and `tokenize.eos` is `none`.\n"
            "Set `tokenize.eos`, or export as `megatron`, whose index marks the ends."
        )
    return refusal_of_documents(context)


def _configuration(job: Job, written: Written) -> str:
    vocabulary = job.context.vocabulary
    pad_id = vocabulary.eos_id if vocabulary.pad_id is None else vocabulary.pad_id
    kind, length = "NumpyFSLDatasetConfig", 2 ** (job.context.recipe.pack.length.bit_length() - 1)
    if has_masks := masked_sources(job.context.recipe):  # then no conversation may be cut
        kind, length = (
            "NumpyPackedFSLDatasetConfig",
            2 ** (job.context.recipe.pack.length - 1).bit_length(),
        )

    def quoted(name: str) -> str:
        return json.dumps(job.url(name), ensure_ascii=False)

    lines = [
        f"from olmo_core.data import {kind}, TokenizerConfig",
        "",
        "tokenizer = TokenizerConfig(",
        f"    vocab_size={vocabulary.size}, eos_token_id={vocabulary.eos_id},"
        f" pad_token_id={pad_id}, bos_token_id={vocabulary.bos_id},",
        f"    identifier={quoted(TOKENIZER)},",
        ")",
    ]
    for folder in written:
        lines += [
            f"{re.sub('[/.-]', '_', folder)} = {kind}.glob(",
            f"    {quoted(f'{folder}/*.npy')},",
            f'    tokenizer=tokenizer, dtype="{_dtype(job.context).name}",'
            f" sequence_length={length},",
        ]
        if has_masks:
            lines += [
                f"    label_mask_paths=[{quoted(*_mask_files(f'{folder}/*'))}],",
                '    use_array_if_local=False, long_doc_strategy="fragment",',
            ]
        lines.append(")")
    return "\n".join(lines)


FORMAT = ExportFormat(
    plan=plan_documents,
    write=_write,
    suffixes=(".npy", ".csv.gz"),
    configuration=_configuration,
    refusal=_refusal,
    mask_files=_mask_files,
)
