"""A stand-in for 420B tokens, with as many files, runs, buckets and shards, each of a few lines.

It shows what grows with those counts, and nothing of what grows with bytes: `make bench-counts`.
"""

import gzip
import json
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from measure import corpus_parser, measure, write_recipe
from scaling import one_line_texts
from tokenizers import Tokenizer

from pretok_assets import Recipe
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent
from pretok_assets.orchestration.building import build
from pretok_assets.store.sizes import Geometry, Sizes

SOURCE_FILES, BLOCKS_PER_FILE, BUCKETS = 2419, 12, 12_500
LINES_PER_BLOCK = 8
LAYOUT = {"shards": 100, "pack": {"length": 17}, "output": {"files": 10_000}}


class Timeline(Silent):
    def __init__(self) -> None:
        self._start = time.monotonic()

    def progress(self, label: str, done: int, total: int) -> None:
        if done == total:
            print(f"{time.monotonic() - self._start:6.0f} s  {label}: {total:,} tasks", flush=True)


def write_corpus(corpus: Path, tokenizer: Path, folder: Path) -> int:
    """Returns its tokens, counting an EOS for each line."""
    texts, encode = one_line_texts(corpus), Tokenizer.from_file(str(tokenizer)).encode_batch_fast
    folder.mkdir()
    tokens = 0
    for number in range(SOURCE_FILES):
        lines = list(islice(texts, BLOCKS_PER_FILE * LINES_PER_BLOCK))
        records = "".join(json.dumps({"text": line}) + "\n" for line in lines)
        (folder / f"{number}.jsonl.gz").write_bytes(gzip.compress(records.encode()))
        tokens += sum(len(encoding) + 1 for encoding in encode(lines, add_special_tokens=False))
    return tokens


def build_small(recipe: Path, tokens: int) -> None:
    geometry = Geometry(bucket_tokens=tokens // BUCKETS)
    lines = {"block_documents": LINES_PER_BLOCK, "batch_documents": LINES_PER_BLOCK}
    sizes = Sizes(geometry, small_file_bytes=0, **lines)
    build(Recipe.load(recipe), RunOptions(sizes=sizes), Timeline())


def main() -> None:
    args = corpus_parser(__doc__).parse_args()

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        tokens = write_corpus(args.corpus, args.tokenizer, work / "corpus")
        recipe = write_recipe(work, work / "corpus", args.tokenizer, **LAYOUT)
        for name in ("The build", "Again, with nothing to do"):
            run = measure([sys.executable, __file__, "--build", recipe, tokens])
            print(f"{run.printed}{name}: {run}, largest process {run.peak_mb:,.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--build"]:
        build_small(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
