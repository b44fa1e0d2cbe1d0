"""The job that every peer is given: CORPUS TOKENIZER EOS WORKERS OUT."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

ROW_LENGTH = 2049
QUICK_PARQUET = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}


@dataclass(frozen=True)
class Job:
    corpus: Path
    tokenizer: str
    eos: str
    workers: int
    out: Path

    @classmethod
    def from_arguments(cls) -> "Job":
        corpus, tokenizer, eos, workers, out = sys.argv[1:]
        return cls(Path(corpus), tokenizer, eos, int(workers), Path(out))

    @property
    def files(self) -> list[Path]:
        return sorted(self.corpus.glob("*.jsonl.gz"))

    @property
    def result(self) -> Path:
        """Holds what would be trained on, and nothing else."""
        self.out.joinpath("result").mkdir(parents=True, exist_ok=True)
        return self.out / "result"


def report(tokens: int, max_lost: int) -> None:
    """Say how many tokens were written, and how many this way of packing can lose in tails."""
    print(json.dumps({"tokens": tokens, "max_lost": max_lost}))
