"""datatrove's MinHash deduplication, its n-gram filter or a Python filter, on two workers.

Usage: minhash CORPUS OUT, ngrams CORPUS OUT ITEMS, or filter CORPUS OUT TOKENIZER. Only the last
writes the documents that it keeps: it tokenizes them, and does not merge the files.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup
from datatrove.pipeline.decont import NGramsDecontFilter
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.utils.text import ngrams, simplify_text
from python_filter import is_varied

WORKERS, TASKS = 2, 4


def minhash(reader: JsonlReader, out: Path) -> list[tuple[list[object], int]]:
    signatures, buckets, removed = (str(out / name) for name in ("signatures", "buckets", "ids"))
    return [
        ([reader, dedup.MinhashDedupSignature(signatures)], TASKS),
        ([dedup.MinhashDedupBuckets(signatures, buckets)], dedup.minhash.MinhashConfig.num_buckets),
        ([dedup.MinhashDedupCluster(buckets, removed)], 1),
        ([reader, dedup.MinhashDedupFilter(removed)], TASKS),
    ]


def ngram_filter(reader: JsonlReader, out: Path, items: str) -> list[tuple[list[object], int]]:
    """Set up the filter. datatrove's indexer needs lighteval, so the index is built here."""
    (out / "index").mkdir(parents=True)
    step, hashes = NGramsDecontFilter(str(out / "index")), set()
    for line in Path(items).read_text(encoding="utf-8").splitlines():
        words = step.tokenizer.word_tokenize(simplify_text(json.loads(line)["text"]))
        hashes.update(step.hash_func(" ".join(n)) for n in ngrams(words, step.config.n_grams))
    np.array(list(hashes), step.config.hash_config.np_descr).tofile(out / "index/q.index.hashes")
    return [([reader, NGramsDecontFilter(str(out / "index"))], TASKS)]


def python_filter(reader: JsonlReader, out: Path, tokenizer: str) -> list[tuple[list[object], int]]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    encode = DocumentTokenizer(str(out), tokenizer, eos_token="<|endoftext|>", batch_size=1000)
    return [([reader, LambdaFilter(lambda document: is_varied(document.text)), encode], WORKERS)]


if __name__ == "__main__":
    method, corpus, folder, *rest = sys.argv[1:]
    plan = {"minhash": minhash, "ngrams": ngram_filter, "filter": python_filter}[method]
    steps = plan(JsonlReader(corpus, glob_pattern="*.jsonl.gz"), Path(folder), *rest)
    for number, (pipeline, tasks) in enumerate(steps):
        logs = f"{folder}/logs-{number}"
        LocalPipelineExecutor(pipeline, tasks, min(WORKERS, tasks), logging_dir=logs).run()
