"""Run pretok and its peers in turn on the same files, tokenizer and cores: `make bench`."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from measure import PRETOK, Measured, build_command, measure, print_row, size_mb
from tokenizers import Tokenizer

PEERS = {"floor": "floor.py", "datatrove": "datatrove_way.py", "datasets": "datasets_way.py"}
TEXT_BYTES = "SELECT sum(bytes) AS bytes FROM documents"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of .jsonl.gz files")
    parser.add_argument("tokenizer", type=Path, help="a tokenizer.json")
    parser.add_argument("peer_python", help="the Python of the peers' environment")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=3, help="the slow peers run once")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work, out = Path(scratch), Path(scratch) / "out"
        ours = measure(
            build_command(work, args.corpus, args.tokenizer, args.workers), args.runs, out
        )
        manifest = json.loads((out / "dataset" / "manifest.json").read_text())
        tokens, written = (manifest["ledger"]["tokens"][item] for item in ("encoded", "train"))
        eos = Tokenizer.from_file(str(args.tokenizer)).id_to_token(manifest["tokenizer"]["eos_id"])
        sql = [*PRETOK, "sql", work / "recipe.yaml", TEXT_BYTES, "--out", out, "--json"]
        text_mb = json.loads(measure(sql, 1).printed)[0]["bytes"] / 1e6

        def show(name: str, run: Measured, output: Path, written: int) -> None:
            speeds = f"{text_mb / run.seconds:.1f}", f"{tokens / run.seconds / 1e6:.2f}"
            sizes = f"{run.peak_mb:,.0f}", f"{size_mb(output):,.0f}"
            ratio = f"{run.seconds / ours.seconds:.2f}"
            print_row(name, run, ratio, *speeds, *sizes, f"{tokens - written:,}")

        print(f"{text_mb:,.0f} MB of text, {tokens:,} tokens, {args.workers} workers\n")
        columns = "Time", "x pretok's", "MB/s", "M tokens/s", "Peak MB", "Output MB", "Tokens lost"
        print_row("", *columns)
        print_row("---", *("---" for _ in columns))
        show("pretok", ours, out / "dataset", written)
        for name in args.peers:
            script = Path(__file__).parent / "peers" / PEERS[name]
            command = [
                args.peer_python,
                script,
                args.corpus,
                args.tokenizer,
                eos,
                args.workers,
                out,
            ]
            run = measure(command, args.runs if name == "floor" else 1, out)
            made = json.loads(run.printed.splitlines()[-1])
            show(name, run, out / "result", made["tokens"])
            if not 0 <= tokens - made["tokens"] <= made["max_lost"]:
                sys.exit(f"{name} made {made['tokens']:,} tokens, which its tails do not explain.")


if __name__ == "__main__":
    main()
