"""The least that the job can cost: inflate, parse, tokenize, write Parquet, and no more."""

import os
from collections.abc import Iterator
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

os.environ |= {"RAYON_NUM_THREADS": "1", "FASTOKENS_BPE_THREADS": "1"}

import fastokens
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip
from job import QUICK_PARQUET, ROW_LENGTH, Job, report

SCHEMA = pa.schema([("input_ids", pa.list_(pa.int32()))])
BATCH_BYTES = 2_000_000
load = cache(fastokens.Tokenizer.from_file)


def batches(path: Path) -> Iterator[list[str]]:
    with igzip.open(path) as file:
        while lines := file.readlines(BATCH_BYTES):
            yield [text for line in lines if (text := orjson.loads(line)["text"])]


def convert(job: Job, path: Path) -> int:
    tokenizer, tail, written = load(job.tokenizer), np.empty(0, np.int32), 0
    eos = tokenizer.token_to_id(job.eos)
    with pq.ParquetWriter(job.result / f"{path.name}.parquet", SCHEMA, **QUICK_PARQUET) as writer:
        for texts in batches(path):
            ids, edges = tokenizer.encode_batch_flat(texts, split_special_tokens=True)
            ended = np.insert(np.frombuffer(ids, np.int32), np.frombuffer(edges, np.int64)[1:], eos)
            stream = np.concatenate([tail, ended])
            full, tail = np.split(stream, [len(stream) // ROW_LENGTH * ROW_LENGTH])
            offsets = np.arange(0, len(full) + 1, ROW_LENGTH, dtype=np.int32)
            writer.write_batch(pa.record_batch([pa.ListArray.from_arrays(offsets, full)], SCHEMA))
            written += len(full)
    return written


if __name__ == "__main__":
    job = Job.from_arguments()
    with Pool(job.workers) as pool:
        tokens = sum(pool.imap_unordered(partial(convert, job), job.files))
    report(tokens, len(job.files) * (ROW_LENGTH - 1))
