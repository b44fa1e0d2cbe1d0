"""datatrove's `.ds` files, which nanotron reads in windows: here, each window is one row."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import yaml

from pretok_assets.engine.context import Context
from pretok_assets.publish.export.format import (
    TOKENIZER,
    ExportFormat,
    Job,
    Tokens,
    Written,
    split_in,
    write_arrays,
)
from pretok_assets.publish.export.rows import Rows, plan_rows
from pretok_assets.store.tokens import Ints, flat_ids


def _write(job: Job, part: Rows) -> Tokens:
    context, name = job.context, f"{part.stem}.ds"
    width = context.vocabulary.width
    ids = (flat_ids(batch["input_ids"])[0] for batch in part.data.read(part.idx))
    tokens = write_arrays(job.target, name, ids, f"<u{width}")
    write_arrays(job.target, f"{name}.index", _span_ends(part), "<u8")
    metadata = f"{job.url(TOKENIZER)}|{width}\n{tokens}\n{short_count(tokens)}"
    job.target.write(f"{name}.metadata", metadata.encode())
    return {part.folder: tokens}


def _span_ends(part: Rows) -> Iterator[Ints]:
    """Yield where each span ends. A row's end counts too, since the next row is unrelated."""
    position = 0
    for batch in part.span_lengths.read(part.idx):
        ends = position + np.cumsum(batch["spans"].flatten().field("length"), dtype=np.int64)
        position = ends[-1]
        yield ends


def short_count(tokens: int) -> str:
    """Three digits and a metric prefix, as in `1.50 kT`. The T is for tokens."""
    mantissa, exponent = f"{tokens:.2e}".split("e")
    thousands, places = divmod(int(exponent), 3)
    prefix = ("", "k", "M", "G", "T")[thousands]
    return f"{float(mantissa) * 10**places:.{2 - places}f} {prefix}T"


def _refusal(context: Context) -> str | None:
    if context.recipe.pack.pads:
        return (
            f"`pack.mode: {context.recipe.pack.mode}` pads rows, and with no mask nanotron would "
            "train on the padding.\nSet `pack.mode: concat`, or export as `datasets`."
        )
    return None


def _configuration(job: Job, written: Written) -> str:
    recipe, vocabulary = job.context.recipe, job.context.vocabulary
    stages, rows = [], 0
    for folder in (folder for folder in written if split_in(folder) == "train"):
        dataset = {
            "dataset_folder": job.url(folder),
            "tokenizer_name": job.url(TOKENIZER),
            "token_size_in_bytes": vocabulary.width,
            "vocab_size": vocabulary.size,
        }
        stages.append(
            {
                "name": folder.partition("/")[2] or recipe.name,
                # Only the user knows the batch size.
                "start_training_step": f"1 + {rows} / GLOBAL_BATCH_SIZE" if rows else 1,
                "data": {"dataset": dataset, "seed": recipe.seed % 2**32},
            }
        )
        rows += sum(written[folder].values()) // recipe.pack.length
    settings = {
        "tokenizer": {"tokenizer_name_or_path": job.url(TOKENIZER)},
        "tokens": {"sequence_length": recipe.pack.length - 1},
        "data_stages": stages,
    }
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=math.inf).rstrip()


FORMAT = ExportFormat(
    plan=partial(plan_rows, columns=("input_ids",)),
    write=_write,
    suffixes=(".ds", ".ds.index", ".ds.metadata"),
    configuration=_configuration,
    refusal=_refusal,
)
