"""What a check is: a query with a row for each thing that it examined.

A row offends if its `fault` is not null or, where the check has limits, if its `figure` is
outside them. `$name` in a query is one of the `parameters`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from pretok_assets.quality.database import Database
from pretok_assets.quality.views import stored_in
from pretok_assets.stages.context import Context

SURPRISE_LIMIT = 16
"""A statistical test fails below a chance of about 1e-16. A build makes under a million."""


@dataclass(frozen=True)
class Check:
    name: str
    asset: str
    description: str
    query: str
    blocking: bool = True
    scope: Literal["shard", "all"] = "shard"
    """`all` compares shards with each other, so it waits until every one is current."""
    at_least: float | None = None
    at_most: float | None = None
    evidence: Callable[[Context, Database], pa.Table] | None = None
    """Work that SQL cannot do. The query finds its result as `evidence`."""
    evidence_reads: tuple[str, ...] = ()
    """Across shards: the kinds of table, and the stages' runs, that this work needs."""
    needs_store: bool = False
    """Whether it looks beyond the dataset folder, which matters only to `train_test_split`."""
    is_own: bool = False
    """From `checks.sql`: the user's text, in which `$` means nothing."""

    def allows(self, figure: float) -> bool:
        return (self.at_least or 0) <= figure <= (self.at_most or 0)

    @property
    def reads(self) -> set[str]:
        return stored_in(self.query, is_own=self.is_own) | set(self.evidence_reads)

    @property
    def has_limits(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def limit(self) -> str:
        if self.at_least is not None:
            return f"{brief(self.at_least)} to {brief(self.at_most or 0)}"
        return f"at most {brief(self.at_most or 0)}"


@dataclass(frozen=True)
class Finding:
    """What one check found in one shard, or across all of them."""

    examined: int
    offending: int
    lowest: float | None = None
    highest: float | None = None
    shards: tuple[int, ...] = ()
    offenders: tuple[dict[str, Any], ...] = ()
    measurements: tuple[dict[str, Any], ...] = ()
    """The rows of a check that has limits, offending or not."""


def brief(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 1000 else f"{figure:.4g}"


def parameters(context: Context) -> dict[str, Any]:
    recipe, vocabulary = context.recipe, context.vocabulary
    return {
        "eos": vocabulary.eos_id,
        "bos": vocabulary.bos_id,
        "pad": vocabulary.pad_id,
        "vocabulary": vocabulary.size,
        "auto_disagreement": vocabulary.auto_disagreement,
        "row_length": recipe.pack.length,
        "mode": recipe.pack.mode,
        "test_fraction": recipe.split.test_fraction,
        "rows_per_file": recipe.output.rows_per_file,
        "files": recipe.output.files,
        "train_rows": recipe.output.train_rows,
    }
