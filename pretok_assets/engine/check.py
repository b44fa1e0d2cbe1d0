"""What a check is: a query with a row for each thing that it examined.

A row offends if its `fault` is not null or, where the check has limits, if its `figure` is
outside them. `$name` in a query is one of the check's `values`, or a fact of the tokenizer.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import pyarrow as pa

from pretok_assets.recipe import Recipe
from pretok_assets.tokenizer.resolve import Vocabulary

SURPRISE_LIMIT = 16
"""A statistical test fails below a chance of about 1e-16. A build makes under a million."""


@dataclass(frozen=True, kw_only=True)
class Query:
    """What a check and a summary have in common."""

    query: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    """The settings that it is held to. Changing one runs the check again."""
    evidence: Callable[..., pa.Table] | None = None
    """Work that SQL cannot do, given the database and the `values`. The query finds its result
    as `evidence`."""
    summaries: tuple["Summary", ...] = ()
    """Those that the query or the evidence reads."""
    divides: str | None = None
    """A kind of table, or a summary by text, of which each of several tasks may see a part."""

    def parameters(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """What its query may name."""
        facts = {
            "eos": vocabulary.eos_id,
            "bos": vocabulary.bos_id,
            "pad": vocabulary.pad_id,
            "vocabulary": vocabulary.size,
            "auto_disagreement": vocabulary.auto_disagreement,
            "eos_warning": vocabulary.eos_warning,
        }
        return {**facts, **self.values}


@dataclass(frozen=True)
class Summary(Query):
    """The view `_<name>`: the query's rows for one part after another. So whoever reads it must add
    up again what it has added up, and choose again among what it has chosen."""

    name: str
    _: KW_ONLY
    is_by_text: bool = False
    """Whether it can be divided in turn, by its column `text_hash`."""


@dataclass(frozen=True)
class Check(Query):
    name: str
    description: str
    _: KW_ONLY
    blocking: bool = True
    scope: Literal["shard", "all"] = "shard"
    """`all` compares shards with each other, so it waits until every one is current."""
    at_least: float | None = None
    at_most: float | None = None
    choose: Callable[..., Any] | None = None
    """Across shards: from each unit with its manifest, what `evidence` is handed as `chosen`."""
    unless: Callable[[Vocabulary], str | None] | None = None
    """Why it does not apply to a tokenizer."""
    tells_faults: bool = False
    """Whether its faults are sentences that name nothing private, and so make its summary."""
    shares_sample: bool = False
    """Across shards: whether several tasks may each examine their `own_part` of its sample."""
    needs_store: bool = False
    """Whether it looks beyond the dataset folder, which matters only for the published stage."""
    is_own: bool = False
    """From `checks.sql`: the user's text, in which `$` means nothing."""
    asset: str = ""

    def allows(self, figure: float) -> bool:
        lowest = -math.inf if self.at_least is None else self.at_least
        return lowest <= figure <= (math.inf if self.at_most is None else self.at_most)

    @property
    def has_limits(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def limit(self) -> str:
        if self.at_least is None:
            return f"at most {brief(self.at_most or 0)}"
        if self.at_most is None:
            return f"at least {brief(self.at_least)}"
        return f"{brief(self.at_least)} to {brief(self.at_most)}"

    def parameters(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {} if self.is_own else super().parameters(vocabulary)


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


def free_name(recipe: Recipe, name: str) -> str:
    """A check that is newer than release 1 gives way to a recipe's own check of its name."""
    is_taken = any(own.name == name for own in recipe.checks.sql)
    return free_name(recipe, f"pretok_{name}") if is_taken else name
