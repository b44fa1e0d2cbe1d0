"""Time a whole process, and find the peak memory of the largest process in its tree. Linux only."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

PRETOK = [sys.executable, "-m", "pretok_assets"]


@dataclass(frozen=True)
class Measured:
    """One or more runs of a command. Adding runs gives their median time and highest peak."""

    times: tuple[float, ...] = ()
    peak_mb: float = 0
    printed: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def __add__(self, later: "Measured") -> "Measured":
        return Measured(self.times + later.times, max(self.peak_mb, later.peak_mb), later.printed)

    def __str__(self) -> str:
        form = ".1f" if self.seconds > 1 else ".2f"
        spread = f" ({min(self.times):{form}} to {max(self.times):{form}})"
        return f"{self.seconds:{form}} s{spread if len(self.times) > 1 else ''}"


def measure(parts: Sequence[object], empty_first: Path | None = None) -> Measured:
    command = [str(part) for part in parts]
    if empty_first:
        shutil.rmtree(empty_first, ignore_errors=True)
    os.sync()  # or this run pays for the last one's writes
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, most_kb = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=out, stderr=errors)
        tree = psutil.Process(process.pid)
        while process.returncode is None:
            with suppress(psutil.Error):
                most_kb = max(most_kb, *map(peak_kb, [tree, *tree.children(recursive=True)]))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
        for file in (out, errors):
            file.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
        return Measured((seconds,), most_kb * 1024 / 1e6, out.read())


def peak_kb(process: psutil.Process) -> int:
    """Read the kernel's high-water mark of memory, so that no peak is missed between polls."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1])
    return 0


def corpus_parser(description: str, *, copies: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help="a folder of .jsonl.gz files")
    parser.add_argument("tokenizer", type=Path, help="a tokenizer.json")
    if copies:
        parser.add_argument("--copies", type=int, default=5, help="of the corpus, built as one")
    return parser


def copy_corpus(corpus: Path, copies: int, work: Path) -> Path:
    (folder := work / "corpus").mkdir()
    for copy, path in product(range(copies), corpus.glob("*.jsonl.gz")):
        shutil.copyfile(path, folder / f"{copy}-{path.name}")
    return folder


def write_recipe(work: Path, corpus: Path, tokenizer: Path, **settings: Any) -> Path:
    """Write a recipe that uses the defaults, except for `settings`."""
    recipe = {
        "name": "bench",
        "sources": [{"name": "corpus", "path": str(corpus.absolute())}],
        "tokenize": {"tokenizer": str(tokenizer.absolute())},
    }
    (work / "recipe.yaml").write_text(json.dumps(recipe | settings))
    return work / "recipe.yaml"


def build_command(recipe: Path, workers: int) -> list[object]:
    """`pretok build`, into `out` beside the recipe."""
    out = recipe.parent / "out"
    return [*PRETOK, "build", recipe, "--out", out, "--workers", workers, "--json"]


def size_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def count_reads(task: Callable[[], Any], label: str, log: Path) -> Any:
    """Run a task of a build, and add its number of reads from the store to a log."""
    from pretok_assets.store.files import Store

    with patch.object(Store, "read", autospec=True, side_effect=Store.read) as read:
        result = task()
    with log.open("a") as lines:
        print(json.dumps([label, read.call_count]), file=lines)
    return result
