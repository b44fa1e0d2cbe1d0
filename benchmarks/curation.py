"""What filters, steps, scores and the searches add to a build: `make bench-curation`.

datatrove filters with the same Python function, and tokenizes. Its MinHash and its n-gram filter
run on a tenth of the corpus.
"""

import gzip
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
PEER_CASES = {
    "whole": {"filter": "Python filter"},
    "tenth": {"minhash": "near_dedup", "ngrams": "decontaminate", "filter": "Python filter"},
}
PEERS = Path(__file__).absolute().with_name("peers")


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


def write_attributes(corpus: Path, folder: Path) -> Path:
    """Give each document a random score and one of 24 topics."""
    folder.mkdir()
    rng = random.Random(0)
    for path in corpus.glob("*.jsonl.gz"):
        with gzip.open(path) as documents, gzip.open(folder / path.name, "wt") as attributes:
            for line in documents:
                own = {"quality": rng.random(), "topic": f"topic {rng.randrange(24)}"}
                print(
                    json.dumps({"id": json.loads(line)["id"], "attributes": own}), file=attributes
                )
    return folder


def cases_of(corpus: Path, items: Path, attributes: Path) -> dict[str, dict[str, object]]:
    """All but the Python filter keep about as many tokens as a plain build, so no work is saved."""

    def source(**settings: object) -> dict[str, object]:
        return {"sources": [{"name": "all", "path": str(corpus.absolute()), **settings}]}

    def step(name: str, **settings: object) -> dict[str, object]:
        return {"name": name, "map": f"{PEERS / 'python_filter.py'}:{name}", **settings}

    curve = "2 * percentile(attributes.quality, attributes.topic)"
    return {
        PLAIN: {},
        "where": source(where="source <> '' AND length(id) > 0"),
        "batched step": source(steps=[step("nothing", batched=True)]),
        "step": source(steps=[step("nothing")]),
        "attributes": source(attributes=str(attributes), repeat=curve),
        "Python filter": source(steps=[step("judge"), {"name": "poor", "where": "is_varied"}]),
        "near_dedup": {"sample": {"near_dedup": 0.8}},
        "decontaminate": {"decontaminate": [{"name": "q", "path": str(items)}]},
    }


def require_same_tokens(build: Measured, out: Path) -> None:
    encoded = json.loads(build.printed)["ledger"]["tokens"]["encoded"]
    written = sum(int(path.read_text().splitlines()[1]) for path in out.glob("*.ds.metadata"))
    print(f"The filter left pretok {encoded:,} tokens, and datatrove {written:,}", file=sys.stderr)
    if encoded != written:
        sys.exit("They did not do the same work.")


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("peers_python", nargs="?", help="the Python of the peers' environment")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="the cases to run beside a plain build")
    args = parser.parse_args()
    results: dict[tuple[str, str], Measured] = defaultdict(Measured)

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        items = write_items(args.corpus, work / "items.jsonl")
        for shape in ("whole", "tenth"):
            corpus = reshape(args.corpus, shape, work / shape)
            cases = cases_of(corpus, items, write_attributes(corpus, work / f"{shape}-attributes"))
            cases = {name: cases[name] for name in (PLAIN, *(args.only or cases))}
            for name in list(cases) * args.runs:  # in turns, since a machine's speed drifts
                recipe = write_recipe(work, corpus, args.tokenizer, **cases[name])
                results[shape, name] += (run := measure(build_command(recipe, 2), work / "out"))
                print(f"{shape}, {name}: {run}", file=sys.stderr)
            for method, case in PEER_CASES[shape].items() if args.peers_python else ():
                if case in cases:
                    peer = [args.peers_python, PEERS / "datatrove_curation.py", method, corpus]
                    more = {"ngrams": [items], "filter": [args.tokenizer]}.get(method, [])
                    run = measure([*peer, work / "out", *more], work / "out")
                    results[shape, f"datatrove {method}"] = run
                    if method == "filter":
                        require_same_tokens(results[shape, case], work / "out")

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
