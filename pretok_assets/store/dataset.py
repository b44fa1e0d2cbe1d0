"""The dataset folder, and its `manifest.json`: the public record of one sealed build.

A manifest may come from a stranger, so reading one proves that its paths stay in the folder.
"""

import json
import os
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.markers import STORE_MARKER
from pretok_assets.store.files import Store

FORMAT_VERSION = 2
"""It adds phases, validation splits and newer keys. A dataset with none of them is written as 1."""
FOLDER = "dataset"
CARD = "README.md"
MANIFEST = "manifest.json"
CARD_MARK = "<!-- This card is written by pretok. -->"
PLACEHOLDER_CARD = f"""\
---
configs:
- config_name: default
  data_files:
  - split: train
    path: data/not-sealed-yet/*.parquet
---
{CARD_MARK}

This dataset is still being written. Loading it fails on purpose until it is whole.
"""

_SPLIT = "(train|test|validation_[A-Za-z0-9_]+)"
_BUILD_FILE = re.compile(
    rf"data/([0-9a-f]{{16}})/({_SPLIT}/\d+/\d+\.parquet|provenance/{_SPLIT}-\d+\.parquet"
    r"|tokenizer/tokenizer(\.model|(_config)?\.json)|report\.html)"
)

SplitName = Annotated[str, Field(pattern=f"^{_SPLIT}$")]
BuildName = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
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


class SourceLedger(_Record):
    documents: dict[str, Count]
    tokens: dict[str, Count]
    share: float
    """Of the tokens in the dataset."""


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
    phases: list[PhaseRecord] = []
    benchmarks: list[BenchmarkRecord] = []
    other_files: list[DatasetFile]
    """The tokenizer and the report."""

    @property
    def tokenizer_path(self) -> str:
        return tokenizer_path(self.build, self.tokenizer.file)

    def warnings(self) -> list[str]:
        return [f"Warning from {c.name}: {c.summary}" for c in self.checks if not c.passed]

    def listed_files(self) -> list[DatasetFile]:
        """Everything under `data/<build>`."""
        rows = [file for split in self.splits.values() for file in split.files + split.provenance]
        return [*rows, *self.other_files]


def data_path(build: str, split: str, number: int) -> str:
    """Zero-padded, since files stream in lexicographic order; a thousand to a folder."""
    return f"data/{build}/{split}/{number // 1000:03d}/{number:06d}.parquet"


def data_pattern(build: str, split: str) -> str:
    return f"data/{build}/{split}/*/*.parquet"


def provenance_path(build: str, split: str, shard: int) -> str:
    return f"data/{build}/provenance/{split}-{shard:05d}.parquet"


def tokenizer_path(build: str, name: str) -> str:
    return f"data/{build}/tokenizer/{name}"


def report_path(build: str) -> str:
    return f"data/{build}/report.html"


def build_of(path: str) -> str | None:
    """The build that a file belongs to, if it has a name that pretok gives."""
    found = _BUILD_FILE.fullmatch(path)
    return found[1] if found else None


def read_manifest(folder: Store) -> DatasetManifest:
    if folder.is_local and not os.path.isdir(folder.url):
        raise RecipeError(
            f"{folder.url} is not a folder. Give the dataset folder, which by default is "
            f"builds/NAME/{FOLDER} beside the recipe."
        )
    content = folder.read_if_present(MANIFEST)
    if content is None:
        if folder.read_if_present(STORE_MARKER) is not None:
            raise RecipeError(f"This is a store. Give its dataset folder: {folder.url}/{FOLDER}")
        raise PretokError(f"{folder.url} holds no sealed dataset: it has no {MANIFEST}.")
    try:
        version = json.loads(content)["format_version"]
        if version not in range(1, FORMAT_VERSION + 1):
            raise PretokError(
                f"{MANIFEST} has format version {version!r}, and this pretok reads up to "
                f"version {FORMAT_VERSION}. Upgrade pretok."
            )
        return DatasetManifest.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise PretokError(f"{MANIFEST} is not valid at {key}: {first['msg']}.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PretokError(f"{MANIFEST} in {folder.url} is not a pretok manifest.") from None


def card_patterns(folder: Store) -> dict[str, str]:
    """The glob that the card gives each split: what `load_dataset` would read."""
    try:
        header = yaml.safe_load(folder.read(CARD).decode("utf-8-sig").split("\n---")[0])
        return {entry["split"]: entry["path"] for entry in header["configs"][0]["data_files"]}
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError, yaml.YAMLError):
        return {}


def sealed_name(folder: Store) -> str | None:
    """The name of the recipe whose dataset this is, in any version of the format."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(folder.read_if_present(MANIFEST) or b"")["recipe"]["name"])
    return None
