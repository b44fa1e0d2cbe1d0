"""nanoGPT's `train.bin` and `val.bin`: bare 16-bit tokens. Cost: one task writes each."""

import json
from collections import Counter
from dataclasses import dataclass

from pretok_assets.engine.context import Context
from pretok_assets.engine.state import State
from pretok_assets.publish.export.documents import Documents, plan_documents, refusal_of_documents
from pretok_assets.publish.export.format import (
    ExportFormat,
    ExportPlan,
    Job,
    Tokens,
    Written,
    role_of,
)
from pretok_assets.store.tokens import flat_ids

_ASSUMED_IDS = 50_304
"""The vocabulary size that nanoGPT gives a new model."""


@dataclass(frozen=True)
class _Joined:
    stem: str
    parts: list[Documents]


def _plan(state: State) -> ExportPlan[_Joined]:
    plan = plan_documents(state)
    files = [
        _Joined(role, [p for p in plan.parts if role_of(p.folder, plan.tokens) == role])
        for role in ("train", "val", "test")
    ]
    return ExportPlan(
        [f for f in files if any(plan.tokens[p.folder] for p in f.parts)], plan.tokens
    )


def _write(job: Job, file: _Joined) -> Tokens:
    tokens = Counter[str]()
    with job.target.create(f"{file.stem}.bin") as sink:
        for part in file.parts:
            for batch in part.read(job.context) or ():
                ids, _ = flat_ids(batch["tokens"])
                tokens[part.folder] += sink.write(ids.astype("<u2", copy=False).data) // 2
    return tokens


def _refusal(context: Context) -> str | None:
    if context.vocabulary.width > 2:
        return (
            f"its ids have 16 bits, and this tokenizer's go up to {context.vocabulary.size - 1:,}."
            "\nUse a tokenizer of at most 65,536 ids, or export as `llmc` or `megatron`."
        )
    return refusal_of_documents(context)


def _configuration(job: Job, written: Written) -> str:
    lines = [f"dataset = {json.dumps(job.folder.url, ensure_ascii=False)}"]
    if all(role_of(folder, written) != "val" for folder in written):
        lines.append(
            "# Nothing is held out, and nanoGPT needs a val.bin: set `split` in the recipe."
        )
    if (size := job.context.vocabulary.size) > _ASSUMED_IDS:
        lines.append(f"# train.py assumes {_ASSUMED_IDS} ids. Give its model at least {size}.")
    if job.context.recipe.mix[1:]:
        lines.append(
            "# The phases are in order, but nanoGPT draws its batches from all of the file."
        )
    if not job.folder.is_local:
        lines.append("# nanoGPT reads only from disk: copy the files there first.")
    return "\n".join(lines)


FORMAT = ExportFormat(
    plan=_plan, write=_write, suffixes=(".bin",), configuration=_configuration, refusal=_refusal
)
