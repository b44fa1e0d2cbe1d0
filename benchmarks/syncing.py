"""What it costs to sync the published files to disk: `make bench-syncing`.

Each command runs as it is, and again with `os.fsync` replaced by nothing in all its processes.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measure import PRETOK, Measured, build_command, corpus_parser, measure, print_row, write_recipe
from scaling import PICO_LAYOUT, reshape

NO_SYNC = "import os\nos.fsync = lambda descriptor: None\n"


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    results: dict[str, dict[bool, Measured]] = defaultdict(lambda: defaultdict(Measured))

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        (site := work / "site").mkdir()
        (site / "sitecustomize.py").write_text(NO_SYNC)
        tenth = reshape(args.corpus, "tenth", work / "tenth")

        def both_ways(case: str, command: list[object], output: Path) -> None:
            for syncs in (True, False):
                prefix = [] if syncs else ["env", f"PYTHONPATH={site}"]
                results[case][syncs] += (run := measure([*prefix, *command], output))
                print(f"{case}, syncing {syncs}: {run}", file=sys.stderr)

        for _ in range(args.runs):  # in turns, since a machine's speed drifts
            recipe = write_recipe(work, args.corpus, args.tokenizer)
            both_ways("The corpus", build_command(recipe, 2), work / "out")
            export = [*PRETOK, "export", recipe, "--out", work / "out", "--format", "megatron"]
            both_ways("Its export for Megatron", [*export, "--to", work / "to"], work / "to")
            recipe = write_recipe(work, tenth, args.tokenizer, **PICO_LAYOUT)
            both_ways("A tenth, in 10,000 files", build_command(recipe, 2), work / "out")

    print_row("Case", "With syncing", "Without", "Ratio")
    print_row(*["---"] * 4)
    for case, runs in results.items():
        print_row(case, runs[True], runs[False], f"{runs[True].seconds / runs[False].seconds:.2f}")


if __name__ == "__main__":
    main()
