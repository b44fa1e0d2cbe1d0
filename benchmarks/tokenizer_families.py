"""Compare tokenizers by engine and speed: `make bench-tokenizers`.

Each encodes the start of the corpus in a fresh worker, and some of its ids are compared with the
reference's. With `--builds`, each builds the whole corpus instead.
"""

import argparse
import gzip
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import psutil
from measure import (
    Measured,
    build_command,
    corpus_parser,
    measure,
    peak_kb,
    print_row,
    write_recipe,
)

from pretok_assets.engine.processes import spawn
from pretok_assets.store.sizes import MB, Sizes
from pretok_assets.tokenizer.engines import Encoder
from pretok_assets.tokenizer.reference import load_reference


def family(tokenizer: Path) -> str:
    return tokenizer.parent.name if tokenizer.stem == "tokenizer" else tokenizer.stem


def batches(corpus: Path) -> Iterator[tuple[list[str], int]]:
    """Yield batches of texts as large as a build's, each with its size in bytes."""
    texts, size = [], 0
    for path in sorted(corpus.glob("*.jsonl.gz")):
        with gzip.open(path) as lines:
            for line in lines:
                texts.append(text := msgspec.json.decode(line)["text"])
                if (size := size + len(text.encode())) >= Sizes().batch_bytes:
                    yield texts, size
                    texts, size = [], 0
    yield texts, size


def time_encoding(tokenizer: Path, args: argparse.Namespace) -> list[str]:
    start = time.process_time()
    reference = load_reference(tokenizer.read_bytes(), split_special=True)
    encoder = Encoder(reference)
    loading, seconds, done = time.process_time() - start, 0.0, 0
    for texts, size in batches(args.corpus):
        start = time.process_time()
        encoded = encoder.encode(texts)
        seconds += time.process_time() - start
        if done < args.compared_mb * MB:
            exact = [reference.encode(text) for text in texts]
            if not all(map(np.array_equal, np.split(encoded.ids, encoded.ends), exact)):
                sys.exit(f"{tokenizer}: the ids are not the reference's.")
        done += size
        if done >= args.mb * MB or seconds >= args.seconds:
            break
    peak_mb = peak_kb(psutil.Process()) * 1024 / MB
    return [encoder.engine, f"{done / MB / seconds:.1f}", f"{loading:.1f}", f"{peak_mb:,.0f}"]


def compare_encoding(tokenizers: list[Path], args: argparse.Namespace) -> None:
    import tokenizer_families  # a worker cannot find a function of `__main__`

    print_row("Tokenizer", "Engine", "MB a CPU-second", "CPU-seconds to load", "Peak MB")
    print_row(*["---"] * 5)
    for tokenizer in tokenizers:
        with spawn(1) as worker:
            task = worker.submit(partial(tokenizer_families.time_encoding, tokenizer, args))
            print_row(family(tokenizer), *worker.result(task))


def compare_builds(tokenizers: list[Path], args: argparse.Namespace) -> None:
    results: dict[Path, Measured] = defaultdict(Measured)
    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        for tokenizer in tokenizers * args.builds:  # in turns, since a machine's speed drifts
            recipe = write_recipe(Path(scratch), args.corpus, tokenizer)
            run = measure(build_command(recipe, args.workers), recipe.parent / "out")
            print(f"{family(tokenizer)}: {run}", file=sys.stderr)
            results[tokenizer] += run

    print_row("Tokenizer", "Time", f"x {family(tokenizers[0])}", "Peak MB")
    print_row(*["---"] * 4)
    for tokenizer, runs in results.items():
        ratio = runs.seconds / results[tokenizers[0]].seconds
        print_row(family(tokenizer), runs, f"{ratio:.2f}", f"{runs.peak_mb:,.0f}")


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("others", type=Path, nargs="*", help="more, or SentencePiece models")
    parser.add_argument("--mb", type=float, default=200, help="of text to encode, at most")
    parser.add_argument("--seconds", type=float, default=5, help="of CPU to encode for, at most")
    parser.add_argument("--compared-mb", type=float, default=1, help="with the reference")
    parser.add_argument("--builds", type=int, default=0, help="how many with each tokenizer")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    (compare_builds if args.builds else compare_encoding)([args.tokenizer, *args.others], args)


if __name__ == "__main__":
    main()
