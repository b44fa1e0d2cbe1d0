"""Read a dataset into NumPy batches in this process, and print the figures for `loading.py`.

The clock starts after the imports, as the dataset is opened.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

os.environ.update(HF_HUB_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0")
BATCH = 1024

parser = argparse.ArgumentParser()
parser.add_argument("dataset")
parser.add_argument("--peer", choices=["arrow", "numpy"], help="stream with `datasets` instead")
parser.add_argument("--read", type=int, default=0, help="rows that it decodes at once; 0: its own")
parser.add_argument("--last", action="store_true", help="start at the last step")
parser.add_argument("--ranks", type=int, default=1)
parser.add_argument("--passes", type=int, default=1)
args = parser.parse_args()
manifest = json.loads(Path(args.dataset, "manifest.json").read_text())
steps = manifest["splits"]["train"]["rows"] // BATCH
start = steps - 1 if args.last else 0
del manifest

if args.peer:
    from datasets import load_dataset
else:
    from pretok_assets import Loader


def batches() -> Iterator[Any]:
    if not args.peer:
        loader = Loader(
            args.dataset, BATCH, rank=args.ranks // 2, world_size=args.ranks, start_step=start
        )
        yield from (batch["input_ids"] for _ in range(args.passes) for batch in loader)
        return
    options = {"batch_size": args.read} if args.read else {}
    rows = load_dataset(args.dataset, split="train", streaming=True, **options)
    rows = rows.with_format(args.peer)
    for batch in (rows.skip(start * BATCH) if start else rows).iter(BATCH, drop_last_batch=True):
        ids = batch["input_ids"]
        if args.peer == "arrow":
            ids = ids.combine_chunks().flatten().to_numpy().reshape(BATCH, -1)
        yield ids


bytes_before, opened, times = psutil.Process().io_counters().read_chars, time.perf_counter(), []
for ids in batches():
    assert len(ids) == BATCH // args.ranks
    times.append(time.perf_counter() - opened)
assert len(times) == (steps - start) * args.passes
figures = {
    "first batch, s": times[0],
    "rows a second": len(times) * len(ids) / times[-1],
    "MB read a step": (psutil.Process().io_counters().read_chars - bytes_before) / len(times) / 1e6,
}
print(json.dumps(figures))
time.sleep(0.3)  # so that the peak of its memory is seen
