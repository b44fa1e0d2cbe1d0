"""The `datasets` script with fastokens for its engine. Each batch loses its tail."""

import os
from functools import cache
from multiprocessing import Pool
from pathlib import Path

os.environ |= {"RAYON_NUM_THREADS": "1", "FASTOKENS_BPE_THREADS": "1"}

import fastokens
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets_way import Dataset, shuffled_rows
from job import QUICK_PARQUET, ROW_LENGTH, Job

load = cache(fastokens.Tokenizer.from_file)


def to_rows(texts: pa.ChunkedArray, path: str, eos: str) -> pa.Table:
    tokenizer, wanted = load(path), [text for text in texts.to_pylist() if text]
    ids, edges = tokenizer.encode_batch_flat(wanted, split_special_tokens=True)
    ends = np.frombuffer(edges, np.int64)[1:]
    stream = np.insert(np.frombuffer(ids, np.int32), ends, tokenizer.token_to_id(eos))
    offsets = np.arange(0, len(stream) + 1, ROW_LENGTH, dtype=np.int32)
    return pa.table({"input_ids": pa.ListArray.from_arrays(offsets, stream[: offsets[-1]])})


def write(rows: Dataset, path: Path) -> None:
    """`to_parquet` does this too, but takes longer, since it fixes the codec and the encoding."""
    with pq.ParquetWriter(path, rows.features.arrow_schema, **QUICK_PARQUET) as writer:
        for batch in rows.iter(500):
            writer.write_table(batch)


if __name__ == "__main__":
    job = Job.from_arguments()
    rows = shuffled_rows(job, to_rows, "arrow", num_proc=job.workers)
    shards = [(rows.shard(job.workers, n), job.result / f"{n}.parquet") for n in range(job.workers)]
    with Pool(job.workers) as pool:
        pool.starmap(write, shards)
