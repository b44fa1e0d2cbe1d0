"""llm.c's shards, which modded-nanogpt reads too: a header, then end-of-text before each document.

Files are of similar size, since one that holds less than a global batch stops the trainer.
Cost: the header holds the token count, so the tokens are first written to a temporary file.
"""

import glob
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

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
from pretok_assets.store.tokens import Ids, edges_of, flat_ids

_FILE_TOKENS = 100_000_000
_HEADER_VALUES = 256
_MAGIC_AND_VERSION = {2: (20240520, 1), 4: (20240801, 7)}
"""Keyed by bytes per token. The second is llm.c's variant for Llama 3."""


@dataclass(frozen=True)
class _Shard:
    stem: str
    documents: Documents
    tokens: range = range(sys.maxsize)
    """The file has the documents that begin at these offsets among the part's tokens."""

    def ids(self, context: Context) -> Iterator[Ids]:
        before = 0
        for batch in self.documents.read(context) or ():
            ids, lengths = flat_ids(batch["tokens"])
            edges = edges_of(lengths)
            wanted = [self.tokens.start - before, self.tokens.stop - before]
            start, stop = edges[np.searchsorted(edges[:-1], wanted)]
            if start < stop:
                yield ids[start:stop]
            before += len(ids)


def _prefix(context: Context, folder: str, folders: Iterable[str] = ()) -> str:
    """A file name prefix under which phases sort in order, and validation files match `*_val_*`."""
    kind = f"val_{folder}" if role_of(folder, folders) == "val" else folder.replace("/", "_")
    return f"{context.recipe.name}_{kind}_"


def _plan(state: State) -> ExportPlan[_Shard]:
    plan = plan_documents(state, _FILE_TOKENS)

    def stem(folder: str, number: int) -> str:
        return f"{_prefix(state.context, folder, plan.tokens)}{number:06d}"

    shards = [_Shard(stem(part.folder, part.number), part) for part in plan.parts]
    first, *others = plan.parts
    if all(role_of(part.folder, plan.tokens) != "train" for part in others):
        # modded-nanogpt opens a second file before its first batch.
        total = plan.tokens[first.folder]
        halves = enumerate((range(total // 2), range(total // 2, total)))
        shards[:1] = (_Shard(stem(first.folder, number), first, half) for number, half in halves)
    return ExportPlan(shards, plan.tokens)


def _write(job: Job, shard: _Shard) -> Tokens:
    vocabulary, last = job.context.vocabulary, b""
    dtype = np.dtype(f"<u{vocabulary.width}")
    with tempfile.TemporaryFile(dir=job.context.store.scratch()) as stream:
        for ids in shard.ids(job.context):
            stream.write(ids.astype(dtype, copy=False).data)
            last = ids[-1:].astype(dtype).tobytes() if ids[-1] == vocabulary.eos_id else b""
        if not (size := stream.tell()):
            return {}
        header = np.zeros(_HEADER_VALUES, "<i4")
        header[:3] = *_MAGIC_AND_VERSION[dtype.itemsize], size // dtype.itemsize
        # Move the last EOS to the front, so that every document is preceded by one.
        stream.truncate(size - len(last))
        stream.seek(0)
        with job.target.create(f"{shard.stem}.bin") as sink:
            sink.write(header.tobytes() + last)
            shutil.copyfileobj(stream, sink, 1 << 22)
    return {shard.documents.folder: (sink.stored.size - header.nbytes) // dtype.itemsize}


def _refusal(context: Context) -> str | None:
    if context.vocabulary.eos_id is None and context.vocabulary.bos_id is None:
        return (
            "it marks where each document starts, and this recipe adds neither EOS nor BOS.\n"
            "Set `tokenize.eos`, or export as `megatron`, whose index marks the ends."
        )
    return refusal_of_documents(context)


def _configuration(job: Job, written: Written) -> str:
    def pattern(prefix: str) -> str:
        return shlex.quote(f"{glob.escape(job.url(prefix))}*.bin")

    context, vocabulary = job.context, job.context.vocabulary
    phases = [folder for folder in written if folder.startswith("train/")]
    read = [folder for folder in written if role_of(folder, written) != "test"]
    smallest = min(tokens for folder in read for tokens in written[folder].values())
    mark = vocabulary.bos_id if vocabulary.eos_id is None else vocabulary.eos_id
    flags = f"--input_bin {pattern(_prefix(context, 'train'))}"
    notes = [
        "The C trainer calls these -i and -j, and modded-nanogpt train_files and val_files.",
        f"There are {vocabulary.size:,} ids. modded-nanogpt's BOS_ID must be {mark}.",
        f"A global batch must be under {smallest:,} tokens, the size of the smallest file.",
    ]
    if any(role_of(folder, written) == "val" for folder in written):
        flags += f" \\\n--input_val_bin {pattern(f'{context.recipe.name}_val_')}"
    else:
        notes.append("Nothing is held out, so give the trainer validation files of your own.")
    if vocabulary.width > 2:
        notes.append("Ids need 32 bits, so only llm.c's trainer for Llama 3 reads these files.")
    if phases:
        notes.append("The C trainer shuffles its files, so give it one phase at a time:")
        notes += [f"  {pattern(_prefix(context, phase))}" for phase in phases]
    if not job.folder.is_local:
        notes.append("These trainers read only from disk: copy the files there first.")
    return "\n# ".join([flags, *notes])


FORMAT = ExportFormat(
    plan=_plan, write=_write, suffixes=(".bin",), configuration=_configuration, refusal=_refusal
)
