"""Run pretok and its peers on the same files, tokenizer and cores: `make bench`.

They take turns, so that a machine whose speed drifts favours none of them. The slow peers need
some ten minutes for each GB, so they run only when `--peers` names them, and then once.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from measure import (
    PRETOK,
    Measured,
    build_command,
    copy_corpus,
    corpus_parser,
    measure,
    print_row,
    size_mb,
    write_recipe,
)
from tokenizers import Tokenizer

QUICK = {"datasets+fastokens": "datasets_fastokens.py", "floor": "floor.py"}
SLOW = {"datatrove": "datatrove_way.py", "datasets": "datasets_way.py"}
PEERS = QUICK | SLOW
TEXT_BYTES = "SELECT sum(bytes) AS bytes FROM documents"


@dataclass(frozen=True)
class Corpus:
    """The corpus's size and EOS, as pretok's build measured them."""

    text_mb: float
    tokens: int
    eos: str | None

    @classmethod
    def of(cls, recipe: Path, out: Path, tokenizer: Path) -> "Corpus":
        manifest = json.loads((out / "dataset" / "manifest.json").read_text())
        sql = measure([*PRETOK, "sql", recipe, TEXT_BYTES, "--out", out, "--json"])
        return cls(
            json.loads(sql.printed)[0]["bytes"] / 1e6,
            manifest["ledger"]["tokens"]["encoded"],
            Tokenizer.from_file(str(tokenizer)).id_to_token(manifest["tokenizer"]["eos_id"]),
        )


@dataclass(frozen=True)
class Result:
    runs: Measured = field(default_factory=Measured)
    output_mb: float = 0
    disk_mb: float = 0
    """The output, and the stages or caches that are left beside it."""
    lost: int = 0


def take_turns(args: argparse.Namespace, work: Path) -> tuple[Corpus, dict[str, Result]]:
    files = copy_corpus(args.corpus, args.copies, work)
    recipe, out = write_recipe(work, files, args.tokenizer), work / "out"
    results: dict[str, Result] = defaultdict(Result)
    quick, slow = ([name for name in args.peers if name in kind] for kind in (QUICK, SLOW))

    def record(name: str, run: Measured, output: Path, lost: int) -> None:
        print(f"{name}: {run}", file=sys.stderr)
        results[name] = Result(results[name].runs + run, size_mb(output), size_mb(out), lost)

    for turn in range(args.runs):
        run = measure(build_command(recipe, args.workers), out)
        if turn == 0:
            corpus = Corpus.of(recipe, out, args.tokenizer)
        written = json.loads(run.printed)["ledger"]["tokens"]["train"]
        record("pretok", run, out / "dataset", corpus.tokens - written)
        for name in (*quick, *slow[turn :: args.runs]):
            script = Path(__file__).parent / "peers" / PEERS[name]
            job = files, args.tokenizer, corpus.eos, args.workers, out
            run = measure([args.peer_python, script, *job], out)
            made = json.loads(run.printed.splitlines()[-1])
            if not 0 <= corpus.tokens - made["tokens"] <= made["max_lost"]:
                sys.exit(f"{name} made {made['tokens']:,} tokens, which its tails do not explain.")
            record(name, run, out / "result", corpus.tokens - made["tokens"])
    return corpus, results


def main() -> None:
    parser = corpus_parser(__doc__, copies=True)
    parser.add_argument("peer_python", help="the Python of the peers' environment")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(QUICK))
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=3, help="the slow peers run once")
    parser.add_argument("--free-gb", type=float, help="hold all the memory but this much")
    args = parser.parse_args()

    spare = psutil.virtual_memory().available - args.free_gb * 1e9 if args.free_gb else 0
    _held = b"\1" * max(0, int(spare))
    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        corpus, results = take_turns(args, Path(scratch))

    print(f"{corpus.text_mb:,.0f} MB of text, {corpus.tokens:,} tokens, {args.workers} workers\n")
    columns = ["Time", "x pretok's", "MB/s", "M tokens/s", "Peak MB", "Output MB"]
    columns += ["Disk, x the text", "Tokens lost"]
    print_row("", *columns)
    print_row("---", *("---" for _ in columns))
    for name, result in results.items():
        seconds = result.runs.seconds
        ratio = f"{seconds / results['pretok'].runs.seconds:.2f}"
        speeds = f"{corpus.text_mb / seconds:.1f}", f"{corpus.tokens / seconds / 1e6:.2f}"
        sizes = f"{result.runs.peak_mb:,.0f}", f"{result.output_mb:,.0f}"
        disk = f"{result.disk_mb / corpus.text_mb:.2f}"
        print_row(name, result.runs, ratio, *speeds, *sizes, disk, f"{result.lost:,}")


if __name__ == "__main__":
    main()
