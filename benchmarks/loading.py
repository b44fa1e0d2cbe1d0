"""The loader beside `datasets` streaming, on the same files: `make bench-loading`."""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measure import build_command, corpus_parser, measure, print_row, write_recipe

READ = [sys.executable, Path(__file__).with_name("reading.py")]
LAYOUTS = {"default files": {}, "10,000 files": {"output": {"files": 10_000}}}
READERS = {
    "Loader": [],
    **{
        f"datasets, {form}{f', batch_size={rows}' * bool(rows)}": ["--peer", form, "--read", rows]
        for form, rows in (("arrow", 0), ("arrow", 1024), ("arrow", 128), ("numpy", 0))
    },
}


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--layouts", type=int, help="run only this many of the layouts")
    args = parser.parse_args()
    results = defaultdict(list)

    def read(key: tuple[str, ...], *options: object) -> None:
        run = measure([*READ, work / "out/dataset", *options])
        results[key].append(json.loads(run.printed) | {"MB": run.peak_mb})

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        for layout, settings in list(LAYOUTS.items())[: args.layouts]:
            measure(build_command(write_recipe(work, args.corpus, args.tokenizer, **settings), 2))
            for _ in range(args.runs):  # in turns, since a machine's speed drifts
                for name, options in READERS.items():
                    read((layout, name, "all"), *options)
                for name, options in list(READERS.items())[:2]:
                    read((layout, name, "the last step"), *options, "--last")
            for ranks in (8, 64):
                read((layout, "Loader", f"one rank of {ranks}"), "--ranks", ranks)
            read((layout, "Loader", "ten times over"), "--passes", 10)

    columns = ["first batch, s", "rows a second", "MB", "MB read a step"]
    print_row("Layout", "Reader", "Reads", *columns)
    print_row(*["---"] * 7)
    for key, runs in results.items():
        print_row(*key, *(f"{statistics.median(run[c] for run in runs):,.3f}" for c in columns))


if __name__ == "__main__":
    main()
