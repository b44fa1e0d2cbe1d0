"""What `continue_from`, `remove`, a validated sample and `diff` cost: `make bench-continuing`.

Each variant takes the plain build's tokens, so its time is that of deciding and moving alone.
"""

import json
import sys
import tempfile
from pathlib import Path

from measure import build_command, corpus_parser, measure, print_row, write_recipe
from scaling import reshape


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--ids", type=int, default=10**6, help="the length of the list to remove")
    parser.add_argument("--shapes", nargs="+", default=["whole", "lines"])
    args = parser.parse_args()
    print_row("Corpus", "Case", "Seconds", "Peak MB", "Tokens encoded")
    print_row(*["---"] * 5)
    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        with (work / "ids.txt").open("w") as ids:
            ids.writelines(f"{number}\n" for number in range(args.ids))
        for shape in args.shapes:
            compare(shape, reshape(args.corpus, shape, work / shape), args.tokenizer, work)


def compare(shape: str, corpus: Path, tokenizer: Path, work: Path) -> None:
    base = work / f"{shape}-base"

    def run(case: str, command: list[object]) -> dict:
        done = measure(command, work / "out")
        printed = json.loads(done.printed)
        encoded = printed["ledger"].get("tokens", {}).get("encoded", 0)
        print_row(shape, case, f"{done.seconds:.1f}", f"{done.peak_mb:,.0f}", f"{encoded:,}")
        return printed

    def build(case: str, *options: object, **settings: object) -> dict:
        recipe = write_recipe(work, corpus, tokenizer, **settings)
        return run(case, [*build_command(recipe, 2), *options])

    rows = build("A plain build", "--out", base)["ledger"]["rows"]["train"]
    earlier = {"dataset": str(base / "dataset"), "rows": rows // 2}
    build("A variant with other rows", "--reuse", base, pack={"length": 4097})
    build(
        "continue_from half way",
        "--reuse",
        base,
        "--out",
        work / f"{shape}-next",
        continue_from=earlier,
    )
    build("remove", "--reuse", base, remove=[{"name": "list", "path": str(work / "ids.txt")}])
    run(
        "diff",
        [
            sys.executable,
            "-m",
            "pretok_assets",
            "diff",
            base / "dataset",
            work / f"{shape}-next/dataset",
            "--json",
        ],
    )
    build("A sample of 10%", sample={"fraction": 0.1})
    build(
        "The same with a validation set",
        sample={"fraction": 0.1},
        split={"validation_documents": 1000},
    )


if __name__ == "__main__":
    main()
