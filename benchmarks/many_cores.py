"""How long a build would take on many cores, as a simulation: `make bench-cores`.

One build is recorded and then replayed. Real builds on the cores that this machine has show how far
the replay can be trusted.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from curated import write_curated
from measure import (
    PRETOK,
    build_command,
    copy_corpus,
    corpus_parser,
    measure,
    print_row,
    write_recipe,
)
from replay import Step, replay

_REPLAYED = (1, 2, 8, 32, 64, 128)


def record(recipe: Path, workers: int) -> list[Step]:
    """Record a build. Any time that no step accounts for goes to the driver, at the end."""
    script, written = Path(__file__).with_name("recording.py"), recipe.with_name("steps.json")
    arguments = build_command(recipe, workers)[len(PRETOK) :]
    run = measure([sys.executable, script, written, *arguments], recipe.parent / "out")
    steps = [Step(*step) for step in json.loads(written.read_text())]
    counted = sum(step.driver_seconds + (step.task_seconds or 0) for step in steps)
    return [*steps, Step("sealing and exit", -1, run.seconds - counted)]


def print_phases(steps: list[Step], workers: int) -> None:
    timeline = replay(steps, workers)
    print_row(f"Simulated on {workers}", "Tasks", "Their sum", "Longest", "Driver works", "Waits")
    print_row(*["---"] * 6)
    for label, working in timeline.working.items():
        tasks = [step.task_seconds for step in steps if step.label == label and step.task_seconds]
        seconds = sum(tasks), max(tasks, default=0), working, timeline.waiting[label]
        print_row(label, len(tasks), *(f"{each:.2f} s" for each in seconds))


def print_lone_work(steps: list[Step]) -> None:
    """Print the share of all the work that nothing else can run beside."""
    tasks = [step for step in steps if step.task_seconds is not None]
    sizes, total = Counter(step.batch for step in tasks), replay(steps, 1).seconds
    print_row("A step that is one task", "Time", "Share")
    print_row(*["---"] * 3)
    alone = [(step.label, step.task_seconds or 0) for step in tasks if sizes[step.batch] == 1]
    alone.append(("All of them", sum(seconds for _, seconds in alone)))
    alone.append(("The driver", sum(step.driver_seconds for step in steps)))
    for label, seconds in alone:
        print_row(label, f"{seconds:.2f} s", f"{seconds / total:.1%}")


def main() -> None:
    parser = corpus_parser(__doc__, copies=True)
    parser.add_argument("--workers", type=int, default=64, help="that the recorded build assumes")
    parser.add_argument("--real", type=int, nargs="*", default=[1, 2], help="workers of real runs")
    parser.add_argument("--curated", type=int, help="build a mix, with documents of so many bytes")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work = Path(scratch)
        if args.curated:
            sizes = args.copies, args.curated, args.copies * 300_000_000
            recipe = write_curated(work, args.corpus, args.tokenizer, *sizes)
        else:
            recipe = write_recipe(work, copy_corpus(args.corpus, args.copies, work), args.tokenizer)
        steps = record(recipe, args.workers)
        real = {n: measure(build_command(recipe, n), work / "out") for n in args.real}

    print_phases(steps, args.workers)
    print()
    print_lone_work(steps)
    print()
    print_row("Workers", "Simulated", "x one simulated worker", "Real")
    print_row(*["---"] * 4)
    alone = replay(steps, 1).seconds
    for workers in sorted({*_REPLAYED, args.workers, *real}):
        seconds = replay(steps, workers).seconds
        print_row(workers, f"{seconds:.1f} s", f"{alone / seconds:.1f}", real.get(workers, ""))


if __name__ == "__main__":
    main()
