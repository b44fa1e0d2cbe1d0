"""datatrove: tokenize and shuffle in one process a core, then merge and shuffle again.

It writes documents end to end and leaves the packing to the trainer, so it loses no tail.
"""

import os

os.environ["TOKENIZERS_PARALLELISM"] = "false"

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger
from job import Job, report

if __name__ == "__main__":
    job = Job.from_arguments()
    parts = str(job.out / "parts")
    tokenize = [
        JsonlReader(str(job.corpus), glob_pattern="*.jsonl.gz"),
        # Its default batch of 10,000 documents holds gigabytes of encodings, and is slower.
        DocumentTokenizer(parts, job.tokenizer, eos_token=job.eos, batch_size=1000, seed=0),
    ]
    merge = [DocumentTokenizerMerger(parts, str(job.result), "train", seed=0, progress=False)]
    for name, pipeline, tasks in (("tokenize", tokenize, job.workers), ("merge", merge, 1)):
        LocalPipelineExecutor(pipeline, tasks, logging_dir=str(job.out / name)).run()
    counts = [path.read_text().splitlines()[1] for path in job.result.glob("*_*.ds.metadata")]
    report(sum(map(int, counts)), max_lost=0)
