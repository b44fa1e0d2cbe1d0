"""What Dagster's UI shows of each check. It renders a description as Markdown."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from pretok_assets.checking.results import Result, name_shards
from pretok_assets.dataset.text import sentence
from pretok_assets.engine.check import UP_TO_DATE
from pretok_assets.orchestration.plots import length_charts, table

_ROWS_SHOWN = 50


def _of_check(result: Result) -> dict[str, Any]:
    """A check that has not seen every shard shows as a warning, and blocks nothing yet."""
    figure = result.figure if type(result.figure) is not float else float(f"{result.figure:.4g}")
    described: dict[str, Any] = {"figure": figure, "limit": result.check.limit}
    if result.check.wording.scale == "chance":
        described["what the figure is"] = "The chance of this result is at most 1 in 10^figure."
    if result.failing_shards:
        described["failing shards"] = name_shards(result.failing_shards)
    if result.unchecked:
        described["not checked"] = name_shards(result.unchecked)
    if result.failed and result.command:
        described["to list all its rows"] = result.command
    for title, rows in (("offending rows", result.offenders), ("measured", result.measurements)):
        if rows:
            names = [name for name in rows[0] if name != "histogram"]
            described[title] = table(names, ([row[n] for n in names] for row in rows[:_ROWS_SHOWN]))
    return {
        "passed": result.passed,
        "severity": dg.AssetCheckSeverity.ERROR if result.blocks else dg.AssetCheckSeverity.WARN,
        "description": sentence(result.summary),
        "metadata": described
        | length_charts(row for row in result.measurements if "shard" not in row),
    }


def stale_shards(shards: Iterable[int], remedy: str) -> str:
    return f"Missing or stale in {name_shards(shards)}. {remedy}"


def of_checks(problem: str | None, results: Iterable[Result]) -> dict[str, dict[str, Any]]:
    """The evaluation of each check that applies, by name. The first says if the asset is stale."""
    fresh = {
        "passed": not problem,
        "severity": dg.AssetCheckSeverity.WARN,
        "description": sentence(problem or "The asset is up to date."),
    }
    # A check that has seen nothing, for want of data, has not failed.
    ran = (r for r in results if not r.inapplicable and (r.findings or not r.unchecked))
    applied = {result.check.name: _of_check(result) for result in ran}
    return {UP_TO_DATE: fresh, **applied}
