"""`datasets`: shuffle, `map` to rows, shuffle, `to_parquet`. Each batch loses its tail."""

import os
from functools import cache

os.environ |= {
    "TOKENIZERS_PARALLELISM": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}

import datasets
import numpy as np
from job import ROW_LENGTH, Job, report
from tokenizers import Tokenizer

BATCH = 1000


@cache
def load(path: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def to_rows(texts: list[str], path: str, eos: str) -> dict[str, np.ndarray]:
    tokenizer = load(path)
    end = [tokenizer.token_to_id(eos)]
    encodings = tokenizer.encode_batch_fast([t for t in texts if t], add_special_tokens=False)
    stream = np.concatenate([np.array(encoding.ids + end, np.int32) for encoding in encodings])
    return {"input_ids": stream[: len(stream) // ROW_LENGTH * ROW_LENGTH].reshape(-1, ROW_LENGTH)}


if __name__ == "__main__":
    job = Job.from_arguments()
    # The tokenizer's own threads are quicker than `num_proc`.
    os.environ["RAYON_NUM_THREADS"] = str(job.workers)
    datasets.disable_progress_bars()
    documents = datasets.Dataset.from_json(
        [str(path) for path in job.files], cache_dir=str(job.out / "cache"), num_proc=job.workers
    )
    rows = documents.shuffle(seed=0).map(
        to_rows,
        input_columns="text",
        fn_kwargs={"path": job.tokenizer, "eos": job.eos},
        batched=True,
        batch_size=BATCH,
        remove_columns=documents.column_names,
        new_fingerprint="rows",
    )
    rows.shuffle(seed=0).to_parquet(job.result / "train.parquet")
    report(len(rows) * ROW_LENGTH, (len(documents) // BATCH + 1) * (ROW_LENGTH - 1))
