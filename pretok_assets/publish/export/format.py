"""What an export format is made of, and how a split is divided into files."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from pretok_assets.engine.context import Context
from pretok_assets.engine.state import State
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import VALIDATION
from pretok_assets.recipe.sides import sides_of
from pretok_assets.store.files import Store
from pretok_assets.store.tokens import Ids

TOKENIZER = "tokenizer"
_BUCKETS_PER_FILE = 16
"""About 2^29 tokens in a file. Trainers keep every file open, so there should be few."""


@dataclass(frozen=True)
class Job:
    """What every task of an export is given."""

    context: Context
    build: str
    version: str
    """The build's name, and a hash of whatever else decides the files."""
    target: Store
    """Where the files are written."""
    folder: Store
    """Where a trainer finds them, once the export is whole."""

    def url(self, name: str) -> str:
        """Where a trainer finds one of the export's files."""
        return self.folder.child(name).url


@dataclass(frozen=True)
class Part:
    """The share of a split or phase that one task writes, as a few files with one stem."""

    folder: str
    number: int

    @property
    def stem(self) -> str:
        return f"{self.folder}/{self.number:06d}"


class Named(Protocol):
    @property
    def stem(self) -> str: ...


P = TypeVar("P", bound=Named)


@dataclass(frozen=True)
class ExportPlan(Generic[P]):
    parts: list[P]
    tokens: Counter[str]
    """The tokens that each folder should hold, according to the ledger."""


Tokens = dict[str, int]
"""Token counts by folder."""
Written = dict[str, dict[str, int]]
"""By folder, the tokens under each stem, in order. A folder or a part with none is left out."""


@dataclass(frozen=True)
class ExportFormat(Generic[P]):
    plan: Callable[[State], ExportPlan[P]]
    write: Callable[[Job, P], Tokens]
    """Writes a file for each suffix, and returns the tokens in them."""
    suffixes: tuple[str, ...]
    configuration: Callable[[Job, Written], str]
    """The lines to put in the trainer's configuration."""
    refusal: Callable[[Context], str | None] = lambda context: None
    """Why the format cannot express this recipe."""
    listings: Callable[[Job, Written], dict[str, object]] = lambda job, written: {}
    """Gives the JSON files that list the parts."""
    mask_files: Callable[[str], list[str]] | None = None
    """Names the files that a stem's loss mask adds. Without it, the format cannot hold a mask."""


def folders_of(recipe: Recipe) -> dict[str, str]:
    """Name each side's folder. Phases go inside `train`, under names that sort in their order."""
    folders = {side: side for side in sides_of(recipe)}
    digits = len(str(len(recipe.mix)))
    for number, (side, phase) in enumerate(zip(folders, recipe.mix, strict=False), 1):
        folders[side] = f"train/{number:0{digits}d}-{phase.name}"
    return folders


def split_in(folder: str) -> str:
    return folder.partition("/")[0]


def role_of(folder: str, folders: Iterable[str]) -> str:
    """`train`, `val` or `test`. The test split steers a run only if no validation set can."""
    split, has_sets = split_in(folder), any(name.startswith(VALIDATION) for name in folders)
    return split if split == "train" or (split == "test" and has_sets) else "val"


def count_files(buckets: int, shards: int) -> int:
    """Enough files to bound their size, and one per shard if there are enough buckets."""
    return max(min(shards, buckets), -(-buckets // _BUCKETS_PER_FILE))


def write_arrays(target: Store, name: str, arrays: Iterable[Ids], dtype: str) -> int:
    """Store the values end to end with no header, and return how many there were."""
    values = 0
    with target.create(name) as sink:
        for array in arrays:
            sink.write(array.astype(dtype, copy=False).data)
            values += len(array)
    return values
