"""Time a whole process, and find the peak memory of the largest process in its tree. Linux only."""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

PRETOK = [sys.executable, "-m", "pretok_assets"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    fastest: float
    slowest: float
    peak_mb: float
    printed: str

    def __str__(self) -> str:
        spread = f" ({self.fastest:.1f} to {self.slowest:.1f})" * (self.fastest != self.slowest)
        return f"{self.seconds:.{1 if self.seconds > 1 else 2}f} s{spread}"


def measure(command: Sequence[object], runs: int, empty_first: Path | None = None) -> Measured:
    """The median time and the highest peak of several runs."""
    times, peaks, printed = [], [], ""
    for _ in range(runs):
        if empty_first:
            shutil.rmtree(empty_first, ignore_errors=True)
        subprocess.run(["sync"], check=True)  # or this run pays for the last one's writes
        seconds, peak_mb, printed = _run_once([str(part) for part in command])
        times.append(seconds)
        peaks.append(peak_mb)
    return Measured(statistics.median(times), min(times), max(times), max(peaks), printed)


def _run_once(command: list[str]) -> tuple[float, float, str]:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, peak_kb = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=out, stderr=errors)
        tree = psutil.Process(process.pid)
        while process.returncode is None:
            with suppress(psutil.Error):
                peak_kb = max(peak_kb, *map(_peak_kb, [tree, *tree.children(recursive=True)]))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
        for file in (out, errors):
            file.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
        return seconds, peak_kb * 1024 / 1e6, out.read()


def _peak_kb(process: psutil.Process) -> int:
    """The kernel's own high-water mark, so no peak falls between two looks."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1])
    return 0


def build_command(
    work: Path, corpus: Path, tokenizer: Path, workers: int, **settings: Any
) -> list[object]:
    """`pretok build` into `work/out`, on a recipe that has its defaults but for `settings`."""
    recipe = {
        "name": "bench",
        "sources": [{"name": "corpus", "path": str(corpus.absolute())}],
        "tokenize": {"tokenizer": str(tokenizer.absolute())},
    }
    (work / "recipe.yaml").write_text(json.dumps(recipe | settings))
    where = ["--out", work / "out", "--workers", workers]
    return [*PRETOK, "build", work / "recipe.yaml", *where, "--json"]


def size_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
