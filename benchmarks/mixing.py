"""What a mix costs beside a plain build of the same two sources: `make bench-mixing`."""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from measure import Measured, build_command, corpus_parser, measure, print_row, write_recipe

ROW = 2049


def phases(tokens: dict[str, int], *firsts: float) -> list[dict[str, Any]]:
    """Two phases that together use each source once. `firsts` are the first phase's shares."""
    main = {name: int(n * share) for (name, n), share in zip(tokens.items(), firsts, strict=True)}
    anneal = {name: n - main[name] for name, n in tokens.items()}
    return [
        {"name": name, "tokens": sum(weights.values()) // ROW * ROW, "weights": weights}
        for name, weights in (("main", main), ("anneal", anneal))
    ]


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    files = [str(path.absolute()) for path in sorted(args.corpus.glob("*.jsonl.gz"))]
    sources = [{"name": name, "path": files[n::2]} for n, name in enumerate(("even", "odd"))]
    results: dict[str, Measured] = defaultdict(Measured)

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)

        def build(case: str, *, is_fresh: bool = True, **settings: Any) -> Measured:
            recipe = write_recipe(work, args.corpus, args.tokenizer, sources=sources, **settings)
            results[case] += (
                run := measure(build_command(recipe, 2), work / "out" if is_fresh else None)
            )
            print(f"{case}: {run}", file=sys.stderr)
            return run

        for _ in range(args.runs):  # in turns, since a machine's speed drifts
            ledger = json.loads(build("A plain build").printed)["ledger"]["sources"]
            tokens = {name: source["tokens"]["encoded"] for name, source in ledger.items()}
            build("Two phases, which use the corpus once", mix=phases(tokens, 0.95, 0.85))
            build("A new mix on that store", is_fresh=False, mix=phases(tokens, 0.8, 0.9))

    print_row("Case", "Time", "x plain", "Peak MB")
    print_row(*["---"] * 4)
    for case, runs in results.items():
        ratio = runs.seconds / results["A plain build"].seconds
        print_row(case, runs, f"{ratio:.2f}", f"{runs.peak_mb:,.0f}")


if __name__ == "__main__":
    main()
