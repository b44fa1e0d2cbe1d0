"""Read the description of a sealed dataset folder: `manifest.json`, and the header of its card.

A manifest may come from a stranger, so it is refused if one of its paths leads out of the folder.
"""

import glob
import json
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pretok_assets.errors import PretokError
from pretok_assets.store.dataset import (
    BUILD,
    CARD,
    MANIFEST,
    SPLIT,
    data_pattern,
    manifest_json,
    tokenizer_path,
)
from pretok_assets.store.fetching import fetch
from pretok_assets.store.files import Store

SplitName = Annotated[str, Field(pattern=f"^{SPLIT}$")]
BuildName = Annotated[str, Field(pattern=f"^{BUILD}$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class DatasetFile(_Record):
    path: str = Field(pattern=r"^data/[0-9a-f]{16}(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$")
    size: Count
    sha256: str


class RowFile(DatasetFile):
    rows: Count
    shard: Count
    row_groups: str = ""
    """In the format of `store/row_groups.py`. It is empty in a dataset of the first release."""


class SplitFiles(_Record):
    rows: Count
    files: list[RowFile]
    provenance: list[RowFile]


class TokenizerRecord(_Record):
    name: str
    file: Literal["tokenizer.json", "tokenizer.model"] = "tokenizer.json"
    sha256: str
    vocab_size: Count
    """One more than the largest id."""
    eos_id: Count | None
    bos_id: Count | None
    pad_id: Count | None
    chat_template: str | None = None
    """A hash of it, if the recipe uses one."""


class CheckRecord(_Record):
    name: str
    asset: str
    blocking: bool
    passed: bool
    figure: float | None
    limit: str
    summary: str

    @property
    def outcome(self) -> str:
        return "passed" if self.passed else "warning"


class InapplicableCheck(_Record):
    name: str
    asset: str
    reason: str

    @property
    def summary(self) -> str:
        return f"This check does not apply, because {self.reason}."


class SourceLedger(_Record):
    documents: dict[str, Count]
    tokens: dict[str, Count]
    share: float
    """This source's share of the tokens in the dataset."""


class LedgerRecord(_Record):
    documents: dict[str, Count]
    tokens: dict[str, Count]
    rows: dict[str, Count]
    sources: dict[str, SourceLedger]


class PhaseSource(_Record):
    tokens: Count
    share: float
    epochs: float = Field(ge=0, allow_inf_nan=False)
    """The passes over the source that this phase makes."""


class PhaseRecord(_Record):
    name: str
    first_idx: Count
    rows: Count
    sources: dict[str, PhaseSource]


class BenchmarkRecord(_Record):
    name: str
    items_indexed: Count
    items_too_short: Count
    items_found: Count
    documents_dropped: Count


class RemovalRecord(_Record):
    name: str
    ids: Count
    ids_unmatched: Count
    sha256: str


class ContinuedSource(_Record):
    """A source's tokens. All but `trained_before` count a token once for each copy in a pass."""

    seen_before: Count
    seen_now: Count
    still_unseen: Count
    trained_before: Count
    passes: list[Count]
    """What the earlier run left of each pass. The last stands for all later ones too."""


class ContinuedRecord(_Record):
    build: BuildName
    rows: Count
    setting: str
    """A hash of the recipe's key as it was written."""
    files: Count
    """How many of the first files of `history` describe the earlier run."""
    sources: dict[str, ContinuedSource]


class DatasetManifest(_Record):
    format_version: int
    build: BuildName
    versions: dict[str, str]
    recipe: dict[str, Any]
    tokenizer: TokenizerRecord
    row_length: int = Field(ge=1)
    columns: list[str]
    ledger: LedgerRecord
    checks: list[CheckRecord]
    not_applicable: list[InapplicableCheck] = []
    splits: dict[SplitName, SplitFiles]
    prefix_hashes: dict[SplitName, dict[Count, str]] = {}
    """For each split and some numbers n, a hash of the split's first n rows."""
    phases: list[PhaseRecord] = []
    benchmarks: list[BenchmarkRecord] = []
    removals: list[RemovalRecord] = []
    continue_from: ContinuedRecord | None = None
    history: list[RowFile] = []
    other_files: list[DatasetFile]
    """The files of the tokenizer, and the report."""

    @property
    def tokenizer_path(self) -> str:
        return tokenizer_path(self.build, self.tokenizer.file)

    @property
    def report_path(self) -> str:
        return next(file.path for file in self.other_files if file.path.endswith(".html"))

    def load_call(self, folder: str) -> str:
        """The call that opens the newest build. In a bucket, `datasets` does not read the card."""
        if "://" in folder:
            return self.call_with_files(folder)
        return f"load_dataset({json.dumps(folder)})"

    def call_with_files(self, folder: str) -> str:
        """The call that opens this build, whichever the card names. It hides any password."""
        shown = re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", glob.escape(folder))
        files = {s: f"{shown}/{data_pattern(self.build, s)}" for s in self.splits}
        return f'load_dataset("parquet", data_files={json.dumps(files)})'

    def splits_held_out_by_text(self) -> list[str]:
        """A test split that was chosen by row shares its texts with train."""
        shared = ("train", "test") if self.recipe["split"]["by"] == "row" else ("train",)
        return [name for name in self.splits if name not in shared]

    def warnings(self) -> list[str]:
        return [f"Warning from {c.name}: {c.summary}" for c in self.checks if not c.passed]

    def listed_files(self) -> list[DatasetFile]:
        """Everything under `data/<build>` but the manifest itself."""
        rows = [file for split in self.splits.values() for file in split.files + split.provenance]
        return [*rows, *self.history, *self.other_files]


def read_manifest(folder: Store, build: str | None = None) -> DatasetManifest:
    try:
        return DatasetManifest.model_validate(manifest_json(folder, build))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise PretokError(f"{MANIFEST} is not valid at {key}: {first['msg']}.") from None


def card_patterns(folder: Store) -> dict[str, str]:
    """The card's glob for each split, which decides what `load_dataset` reads."""
    try:
        header = yaml.safe_load((fetch(folder, CARD) or b"").decode("utf-8-sig").split("\n---")[0])
        return {entry["split"]: entry["path"] for entry in header["configs"][0]["data_files"]}
    except (ValueError, LookupError, TypeError, RecursionError, yaml.YAMLError):
        return {}


def sealed_name(folder: Store) -> str | None:
    """The name of the recipe whose dataset this is, in any version of the format."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(folder.read_if_present(MANIFEST) or b"")["recipe"]["name"])
    return None
