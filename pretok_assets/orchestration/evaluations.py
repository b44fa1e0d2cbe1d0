"""What Dagster's UI shows of each check. It renders a description as Markdown."""

import textwrap
from collections.abc import Iterable
from typing import Any

import dagster as dg

from pretok_assets.checking.results import Result, name_shards
from pretok_assets.dataset.headline import cautions, verdict
from pretok_assets.dataset.seal import Seal
from pretok_assets.dataset.text import sentence
from pretok_assets.engine.check import UP_TO_DATE, Row
from pretok_assets.engine.context import Context
from pretok_assets.engine.wording import number
from pretok_assets.orchestration.pipeline import READY
from pretok_assets.orchestration.plots import cell, length_charts, table
from pretok_assets.store.sealed import read_manifest

Evaluations = dict[str, dict[str, Any]]
_ROWS_SHOWN, _LINE_WIDTH = 50, 60
_SEVERITY = {True: dg.AssetCheckSeverity.ERROR, False: dg.AssetCheckSeverity.WARN}
"""By whether the fault blocks."""


def _of_check(result: Result) -> dict[str, Any]:
    if isinstance(figure := result.figure, float):
        figure = float(number(figure).replace(",", ""))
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
            described[title] = _narrow_table(rows[:_ROWS_SHOWN])
    return {
        "passed": result.passed,
        "severity": _SEVERITY[result.blocks],
        "description": sentence(result.summary),
        "metadata": described
        | length_charts(row for row in result.measurements if "shard" not in row),
    }


def _narrow_table(rows: list[Row]) -> dg.TableMetadataValue:
    """A wide table would widen the page, and push the result off the screen."""
    names = [name for name in rows[0] if name not in ("histogram", "excused")]
    cells = [[cell(row[name]) for name in names] for row in rows]
    widest = (
        max(len(word) for text in column for word in text.split(" "))
        for column in zip(names, *cells, strict=True)
    )
    if sum(width + 3 for width in widest) <= _LINE_WIDTH:
        return table(names, cells)
    lines = ("; ".join(map(": ".join, zip(names, row, strict=True))) for row in cells)
    return table(["row"], ([textwrap.fill(line, _LINE_WIDTH)] for line in lines))


def of_seal(context: Context, seal: Seal) -> Evaluations:
    """The report's verdict, with its warnings."""
    described = context.recipe, read_manifest(context.folder), seal.figures
    warnings = [*cautions(*described), *described[1].warnings()]
    text = "\n\n".join(map(sentence, [verdict(*described), *warnings]))
    return {READY: {"passed": not warnings, "severity": _SEVERITY[False], "description": text}}


def of_no_seal(problem: str, *, is_blocked: bool) -> Evaluations:
    severity = _SEVERITY[is_blocked]
    return {READY: {"passed": False, "severity": severity, "description": sentence(problem)}}


def stale_shards(shards: Iterable[int], remedy: str) -> str:
    return f"Missing or stale in {name_shards(shards)}. {remedy}"


def of_checks(problem: str | None, results: Iterable[Result]) -> Evaluations:
    """The evaluation of each check that applies, by name. The first says if the asset is stale."""
    fresh = {
        "passed": not problem,
        "severity": _SEVERITY[False],
        "description": sentence(problem or "The asset is up to date."),
    }
    # Dagster shows any result that is no pass as a failure, so a check that waits gets none.
    ran = (r for r in results if not r.inapplicable and (r.failed or not r.unchecked))
    applied = {result.check.name: _of_check(result) for result in ran}
    return {UP_TO_DATE: fresh, **applied}
