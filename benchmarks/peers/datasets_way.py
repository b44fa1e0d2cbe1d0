"""`datasets`: shuffle, `map` to rows, shuffle, `to_parquet`. Each batch loses its tail."""

import os
from collections.abc import Callable
from functools import cache

os.environ |= {
    "TOKENIZERS_PARALLELISM": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}

import numpy as np
from datasets import Dataset, disable_progress_bars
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


def shuffled_rows(
    job: Job, encode: Callable[..., object], batch_format: str | None, num_proc: int | None
) -> Dataset:
    """Encode and shuffle the corpus into rows, and report how many tokens they hold."""
    disable_progress_bars()
    documents = Dataset.from_json(
        [str(path) for path in job.files], cache_dir=str(job.out / "cache"), num_proc=job.workers
    ).with_format(batch_format)
    rows = documents.shuffle(seed=0).map(
        encode,
        input_columns="text",
        fn_kwargs={"path": job.tokenizer, "eos": job.eos},
        batched=True,
        batch_size=BATCH,
        remove_columns=documents.column_names,
        new_fingerprint="rows",
        num_proc=num_proc,
    )
    report(len(rows) * ROW_LENGTH, (len(documents) // BATCH + (num_proc or 1)) * (ROW_LENGTH - 1))
    return rows.shuffle(seed=0)


if __name__ == "__main__":
    job = Job.from_arguments()
    # The tokenizer's own threads are quicker than `num_proc`.
    os.environ["RAYON_NUM_THREADS"] = str(job.workers)
    shuffled_rows(job, to_rows, None, num_proc=None).to_parquet(job.result / "train.parquet")
