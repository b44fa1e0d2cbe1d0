"""Build a large curated mix from end to end: `make bench-curated`.

The corpus is a stand-in. Each copy of the real one has the lines of its documents in another order,
so that the copies are no near-duplicates, and one document in twenty comes again with a change.
"""

import gzip
import json
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from curation import write_items
from measure import build_command, corpus_parser, measure, print_row, size_mb, write_recipe

_WEIGHTS = {"first": 5, "second": 3, "third": 2}


def _write_copy(original: Path, copy: int, document_bytes: int, path: Path) -> None:
    rng = random.Random(f"{original.name} {copy}")
    with gzip.open(original) as records, gzip.open(path, "wt", compresslevel=1) as file:
        for record in records:
            whole = json.loads(record)["text"]
            lines = whole.split("\n")
            if copy:
                rng.shuffle(lines)
            step = -(-len(lines) // max(round(len(whole) / document_bytes), 1))
            for first in range(0, len(lines), step):
                text = "\n".join(lines[first : first + step])
                for each in [text, f"Again: {text}"] if rng.random() < 0.05 else [text]:
                    file.write(json.dumps({"text": each}) + "\n")


def write_curated(
    work: Path, corpus: Path, tokenizer: Path, copies: int, document_bytes: int, tokens: int
) -> Path:
    """Write three sources and a recipe with two phases, `near_dedup` and `decontaminate`."""
    names = [name for name, weight in _WEIGHTS.items() for _ in range(weight)]
    files = product(range(copies), sorted(corpus.glob("*.jsonl.gz")))
    with ProcessPoolExecutor() as pool:
        jobs = []
        for number, (copy, original) in enumerate(files):
            (folder := work / "corpus" / names[number % len(names)]).mkdir(0o777, True, True)
            path = folder / f"{copy}-{original.name}"
            jobs.append(pool.submit(_write_copy, original, copy, document_bytes, path))
        for job in jobs:
            job.result()
    return write_recipe(
        work,
        corpus,
        tokenizer,
        sources=[{"name": name, "path": f"corpus/{name}", "max_epochs": 4} for name in _WEIGHTS],
        sample={"near_dedup": 0.8},
        decontaminate=[{"name": "items", "path": str(write_items(corpus, work / "items.jsonl"))}],
        mix=[
            {"name": "main", "tokens": tokens * 9 // 10, "weights": _WEIGHTS},
            {"name": "anneal", "tokens": tokens // 10, "weights": {"second": 1, "third": 1}},
        ],
    )


def main() -> None:
    parser = corpus_parser(__doc__, copies=True)
    parser.add_argument("--tokens", type=int, default=10**10, help="of the mix")
    parser.set_defaults(copies=15)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        recipe = write_curated(work, args.corpus, args.tokenizer, args.copies, 4000, args.tokens)
        for case in ("The build", "Again, with nothing to do"):
            run = measure(build_command(recipe, 2))
            print_row(case, run, f"{run.peak_mb:.0f} MB")
        ledger = json.loads(run.printed)["ledger"]
        print(ledger["documents"], ledger["tokens"], sep="\n")
        for folder in (*sorted((work / "out" / "stages").iterdir()), work / "out" / "dataset"):
            print_row(folder.name, f"{size_mb(folder):,.0f} MB")


if __name__ == "__main__":
    main()
