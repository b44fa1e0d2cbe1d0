"""What `where`, `near_dedup` and `decontaminate` add to a build: `make bench-curation`.

On a tenth of the corpus they run beside datatrove's MinHash and its n-gram filter.
"""

import json
import random
import sys
import tempfile
from collections import defaultdict
from itertools import islice
from pathlib import Path

from measure import Measured, build_command, corpus_parser, measure, print_row, write_recipe
from scaling import reshape, texts_of

ITEMS, LEAKED = 50_000, 50
PLAIN = "A plain build"


def write_items(corpus: Path, path: Path) -> Path:
    """Write items of 10 to 80 words. The first few are real passages, and the rest are shuffled."""
    rng = random.Random(0)
    documents = [words for text in islice(texts_of(corpus), 3000) if (words := text.split())[200:]]
    with path.open("w", encoding="utf-8") as file:
        for number in range(ITEMS):
            words, count = rng.choice(documents), rng.randint(10, 80)
            chosen = words[-count:] if number < LEAKED else rng.sample(words, count)
            file.write(json.dumps({"text": " ".join(chosen)}) + "\n")
    return path


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("peers_python", nargs="?", help="the Python of the peers' environment")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    results: dict[tuple[str, str], Measured] = defaultdict(Measured)

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        items = write_items(args.corpus, work / "items.jsonl")
        for shape in ("whole", "tenth"):
            corpus = reshape(args.corpus, shape, work / shape)
            where = "source <> '' AND length(id) > 0"  # keeps every document, so no work is saved
            cases = {
                PLAIN: {},
                "where": {
                    "sources": [{"name": "all", "path": str(corpus.absolute()), "where": where}]
                },
                "near_dedup": {"sample": {"near_dedup": 0.8}},
                "decontaminate": {"decontaminate": [{"name": "q", "path": str(items)}]},
            }
            for name in list(cases) * args.runs:  # in turns, since a machine's speed drifts
                recipe = write_recipe(work, corpus, args.tokenizer, **cases[name])
                results[shape, name] += (run := measure(build_command(recipe, 2), work / "out"))
                print(f"{shape}, {name}: {run}", file=sys.stderr)
        peer = [args.peers_python, Path(__file__).with_name("peers") / "datatrove_curation.py"]
        for method, more in {"minhash": [], "ngrams": [items]}.items() if args.peers_python else ():
            command = [*peer, method, corpus, work / "out", *more]
            results["tenth", f"datatrove {method}"] = measure(command, work / "out")

    print_row("Corpus", "Case", "Time", "x plain", "Seconds added", "Peak MB")
    print_row(*["---"] * 6)
    for (shape, name), runs in results.items():
        plain, is_peer = results[shape, PLAIN].seconds, name.startswith("datatrove")
        added = (
            ["", ""] if is_peer else [f"{runs.seconds / plain:.2f}", f"{runs.seconds - plain:.1f}"]
        )
        print_row(shape, name, runs, *added, f"{runs.peak_mb:,.0f}")


if __name__ == "__main__":
    main()
