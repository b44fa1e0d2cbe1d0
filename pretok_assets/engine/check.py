"""A check is a query that returns one row for each thing that it examined.

A row offends if its `fault` is not null. In a check with limits, a row offends if its `figure` is
outside them, unless its `excused` is true. In a query, `$name` is one of the check's `values` or a
fact about the tokenizer.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, Literal

import pyarrow as pa

from pretok_assets.engine.wording import Wording
from pretok_assets.tokenizer.resolve import Vocabulary

UP_TO_DATE = "up_to_date"
"""The name of the check with which Dagster shows that an asset is stale."""
SURPRISE_LIMIT = 16
"""A statistical test fails when its result has a chance below about 1e-16. A build makes fewer than
a million such tests, so a healthy build all but never fails one."""
Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Query:
    """What a check and a summary have in common."""

    query: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    """The settings that the data is compared with. Changing one runs the check again."""
    evidence: Callable[..., pa.Table] | None = None
    """Work that SQL cannot do, given the database and the `values`. The query finds its result
    as `evidence`."""
    summaries: tuple["Summary", ...] = ()
    """The summaries that the query or the evidence reads."""
    divides: str | tuple[str, ...] | None = None
    """The kinds of table, or the summary by text, that may be divided among several tasks."""

    def parameters(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """The values that the query may name as `$name`."""
        disagreement = vocabulary.auto_disagreement
        facts = {
            "eos": vocabulary.eos_id,
            "bos": vocabulary.bos_id,
            "pad": vocabulary.pad_id,
            "vocabulary": vocabulary.size,
            "auto_disagreement": disagreement and asdict(disagreement),
            "chat_eos": vocabulary.chat_eos_id,
            "token_templates": list(vocabulary.templates),
        }
        return {**facts, **self.values}


@dataclass(frozen=True)
class Summary(Query):
    """A small view, `_<name>`, of a large table. Its query may run on each part of that table in
    turn, so a reader must aggregate the rows again: sum the sums, and pick among the picks."""

    name: str
    _: KW_ONLY
    is_by_text: bool = False
    """Whether this summary can itself be divided among tasks, by its column `text_hash`."""


@dataclass(frozen=True)
class Check(Query):
    name: str
    description: str
    """What the check expects."""
    _: KW_ONLY
    wording: Wording
    """How it says what it found."""
    blocking: bool = True
    scope: Literal["shard", "all"] = "shard"
    """`all` compares shards with each other, so it waits until every one is current."""
    at_least: float | None = None
    at_most: float | None = None
    unless: Callable[[Vocabulary], str | None] | None = None
    """Gives the reason why the check does not apply to a tokenizer, or `None` if it does."""
    worst_first: str = "ALL"
    """For a check without limits, the `ORDER BY` that decides which offending rows are kept."""
    needs_store: bool = False
    """Whether it reads more than the dataset folder, so that `pretok verify` cannot run it."""
    is_own: bool = False
    """Whether it comes from `checks.sql`. In a user's query, `$` names no parameter."""
    asset: str = ""

    def __post_init__(self) -> None:
        if not (self.wording.passed or self.has_limits):
            raise ValueError(f"The check {self.name} has no sentence for when it passes.")

    def allows(self, figure: float) -> bool:
        lowest = -math.inf if self.at_least is None else self.at_least
        return lowest <= figure <= (math.inf if self.at_most is None else self.at_most)

    def rank(self, figure: float) -> tuple[int, float]:
        """Sorts the worst figure first: those above the limits, those below, and then the rest."""
        if self.at_least is not None and figure < self.at_least:
            return 1, figure
        return 2 if self.allows(figure) else 0, -figure

    @property
    def has_limits(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def limit(self) -> str:
        if self.at_least is None:
            return f"at most {_brief(self.at_most or 0)}"
        if self.at_most is None:
            return f"at least {_brief(self.at_least)}"
        return f"{_brief(self.at_least)} to {_brief(self.at_most)}"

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
    offenders: tuple[Row, ...] = ()
    measurements: tuple[Row, ...] = ()
    """The rows of a check that has limits, offending or not."""
    sources: tuple[str, ...] = ()
    """The sources of all the offending rows, in a built-in check without limits."""
    columns: tuple[str, ...] = ()
    """The order of the rows' columns. The rows lose it, as records are saved with sorted keys."""

    def in_order(self, row: Row) -> Row:
        return {name: row[name] for name in self.columns} or row


def _brief(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 1000 else f"{figure:.4g}"
