"""A stand-in for 420B tokens, with as many files, runs, buckets and shards, each of a few lines.

A build with a tenth of each count runs first. Together they show which costs grow with the counts,
but say nothing about those that grow with bytes: `make bench-counts`. With `--mix`, the recipe has
two phases and a validation set.
"""

import gzip
import json
import pickle
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
from measure import corpus_parser, count_reads, measure, peak_kb, write_recipe
from scaling import one_line_texts
from tokenizers import Tokenizer

from pretok_assets import Recipe
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Pool, Silent
from pretok_assets.orchestration.building import build
from pretok_assets.store.sizes import Geometry, Sizes

COUNTS = {"source files": 2419, "buckets": 12_500, "shards": 100, "Parquet files": 10_000}
BLOCKS_PER_FILE, LINES_PER_BLOCK = 12, 8


class Timeline(Silent):
    def __init__(self) -> None:
        self._start = time.monotonic()

    def progress(self, label: str, done: int, total: int) -> None:
        if done == total:
            print(f"{time.monotonic() - self._start:6.0f} s  {label}: {total:,} tasks", flush=True)


def write_corpus(corpus: Path, tokenizer: Path, folder: Path, files: int) -> int:
    """Write the corpus, and return its number of tokens, counting an EOS for each line."""
    texts, encode = one_line_texts(corpus), Tokenizer.from_file(str(tokenizer)).encode_batch_fast
    folder.mkdir()
    tokens = 0
    for number in range(files):
        lines = list(islice(texts, BLOCKS_PER_FILE * LINES_PER_BLOCK))
        records = "".join(json.dumps({"text": line}) + "\n" for line in lines)
        (folder / f"{number}.jsonl.gz").write_bytes(gzip.compress(records.encode()))
        tokens += sum(len(encoding) + 1 for encoding in encode(lines, add_special_tokens=False))
    return tokens


def build_small(recipe: Path, bucket_tokens: int) -> None:
    def weighing(pool: Pool, label: str, tasks: Iterable[Any], count: int | None = None) -> Any:
        def weighed(task: Any) -> Any:
            sent[label] = max(sent[label], len(pickle.dumps(task)))
            return task

        counted = (partial(count_reads, weighed(task), label, log) for task in tasks)
        return start(pool, label, counted, count)

    (log := recipe.with_name("reads.jsonl")).write_text("")
    sent, start, Pool.start = Counter[str](), Pool.start, weighing
    lines = {"block_documents": LINES_PER_BLOCK, "batch_documents": LINES_PER_BLOCK}
    sizes = Sizes(Geometry(bucket_tokens=bucket_tokens), small_file_bytes=0, **lines)
    build(Recipe.load(recipe), RunOptions(sizes=sizes), Timeline())
    print(f"The driver took {peak_kb(psutil.Process()) * 1024 / 1e6:,.0f} MB.")
    reads = defaultdict(list)
    for label, count in map(json.loads, log.read_text().splitlines()):
        reads[label].append(count)
    for label, own in reads.items():
        print(
            f"{label}: {len(own):,} tasks made {sum(own):,} reads, and at most {max(own):,} each. "
            f"The largest was sent in {sent[label]:,} bytes."
        )


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1])
    parser.add_argument("--mix", action="store_true")
    args = parser.parse_args()

    for scale in args.scales:
        counts = {name: round(count * scale) for name, count in COUNTS.items()}
        print(", ".join(f"{count:,} {name}" for name, count in counts.items()), flush=True)
        with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
            corpus = (work := Path(scratch)) / "corpus"
            tokens = write_corpus(args.corpus, args.tokenizer, corpus, counts["source files"])
            layout = {"shards": counts["shards"], "output": {"files": counts["Parquet files"]}}
            if args.mix:
                layout["split"] = {"validation_documents": 10}
                layout["mix"] = [
                    {"name": name, "tokens": int(tokens * share), "weights": {"corpus": 1}}
                    for name, share in (("main", 0.9), ("anneal", 0.099))
                ]
            recipe = write_recipe(work, corpus, args.tokenizer, pack={"length": 17}, **layout)
            command = [sys.executable, __file__, "--build", recipe, tokens // counts["buckets"]]
            for name in ("The build", "Again, with nothing to do"):
                run = measure(command)
                print(
                    f"{run.printed}{name}: {run}, largest process {run.peak_mb:,.0f} MB", flush=True
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--build"]:
        build_small(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
