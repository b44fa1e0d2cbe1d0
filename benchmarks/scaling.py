"""How time and memory move with workers, corpus shape and recipe: `make bench-scaling`."""

import gzip
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from measure import PRETOK, Measured, build_command, corpus_parser, measure, print_row, write_recipe


def texts_of(corpus: Path) -> Iterator[str]:
    for path in sorted(corpus.glob("*.jsonl.gz")):
        with gzip.open(path) as file:
            yield from (json.loads(line)["text"] for line in file)


def one_line_texts(corpus: Path) -> Iterator[str]:
    return (line for text in texts_of(corpus) for line in text.split("\n") if line.strip())


def reshape(corpus: Path, shape: str, folder: Path) -> Path:
    if shape == "whole":
        return corpus
    if folder.exists():
        return folder
    folder.mkdir()
    for path in sorted(corpus.glob("*.jsonl.gz")):
        if shape == "one file":  # gzip files joined end to end are one gzip file
            with path.open("rb") as part, (folder / "all.jsonl.gz").open("ab") as whole:
                shutil.copyfileobj(part, whole)
        elif shape == "tenth":
            with gzip.open(path) as part:
                (folder / path.name).write_bytes(gzip.compress(b"".join(list(part)[::10])))
    if shape == "book":
        book = "".join("".join(islice(texts_of(corpus), 5000)).split())
        (folder / "book.txt").write_text(book[:20_000_000], encoding="utf-8")
    elif shape == "few":
        records = (json.dumps({"text": text}) + "\n" for text in islice(texts_of(corpus), 447))
        (folder / "few.jsonl").write_text("".join(records))
    elif shape == "lines":
        lines = one_line_texts(corpus)
        records = (json.dumps({"text": line}) + "\n" for line in islice(lines, 1_000_000))
        (folder / "lines.jsonl").write_text("".join(records))
    return folder


PICO_LAYOUT = {"shards": 100, "pack": {"length": 129}, "output": {"files": 10_000}}
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "the corpus": ("whole", 2, {}),
    "one worker": ("whole", 1, {}),
    "as one file": ("one file", 2, {}),
    "a tenth": ("tenth", 2, {}),
    "shards: 1": ("whole", 2, {"shards": 1}),
    "a tenth, shards: 1": ("tenth", 2, {"shards": 1}),
    "shards: 100": ("whole", 2, {"shards": 100}),
    "447 documents": ("few", 2, {}),
    "447 documents, shards: 1000": ("few", 2, {"shards": 1000}),
    "best_fit": ("whole", 2, {"pack": {"mode": "best_fit"}}),
    "a million lines": ("lines", 2, {}),
    "one 20 MB document without spaces": ("book", 2, {}),
    "100 shards, 10,000 files": ("tenth", 2, PICO_LAYOUT),
}


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    built, again = dict.fromkeys(args.cases, Measured()), dict.fromkeys(args.cases, Measured())
    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        for name in args.cases * args.runs:  # in turns, since a machine's speed drifts
            shape, workers, settings = CASES[name]
            corpus = reshape(args.corpus, shape, work / shape)
            command = build_command(write_recipe(work, corpus, args.tokenizer, **settings), workers)
            built[name] += (run := measure(command, work / "out"))
            again[name] += measure(command)
            print(f"{name}: {run}", file=sys.stderr)

    print_row("Case", "Time", "Peak MB", "Again, with nothing to do", "Padding")
    print_row(*["---"] * 5)
    for name, runs in built.items():
        tokens = json.loads(runs.printed)["ledger"]["tokens"]
        padding = tokens.get("padding", 0) / (tokens["train"] + tokens.get("padding", 0))
        padded = f"{padding:.3%}" if padding else ""
        print_row(name, runs, f"{runs.peak_mb:,.0f}", again[name], padded)
    helps = sum((measure([*PRETOK, "--help"]) for _ in range(args.runs)), Measured())
    print_row("pretok --help", helps, "", "", "")


if __name__ == "__main__":
    main()
