"""A check's result: its findings in every shard, added up and put into words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pretok_assets.engine.check import Check, Finding, brief
from pretok_assets.engine.examine import OFFENDERS_KEPT
from pretok_assets.store.sealed import CheckRecord, InapplicableCheck


@dataclass(frozen=True)
class Result:
    check: Check
    findings: Sequence[Finding]
    unchecked: Sequence[int] = ()
    """Shards that it could not cover, because they are not current."""
    is_due: bool = False
    """Whether it has yet to run on data that is there."""
    inapplicable: str | None = None
    """Why it does not apply. Such a check has neither passed nor failed."""

    @property
    def failed(self) -> bool:
        return any(finding.offending for finding in self.findings)

    @property
    def blocks(self) -> bool:
        return self.check.blocking and self.failed

    @property
    def is_pending(self) -> bool:
        return not self.inapplicable and (self.is_due or bool(self.unchecked))

    @property
    def examined(self) -> int:
        return sum(finding.examined for finding in self.findings)

    @property
    def is_blind(self) -> bool:
        """A check that examined nothing has proved nothing. An own check returns only offenders."""
        return not self.examined and not self.check.is_own

    @property
    def passed(self) -> bool:
        return not (self.failed or self.is_pending or self.is_blind)

    @property
    def figure(self) -> float | None:
        """The number of offending rows or, where the check has limits, its worst measurement."""
        if not self.check.has_limits:
            return sum(finding.offending for finding in self.findings)
        figures = [x for f in self.findings for x in (f.lowest, f.highest) if x is not None]
        return max(figures, key=lambda x: (not self.check.allows(x), x), default=None)

    @property
    def failing_shards(self) -> list[int]:
        return sorted({shard for finding in self.findings for shard in finding.shards})

    @property
    def offenders(self) -> list[dict[str, Any]]:
        return [row for finding in self.findings for row in finding.offenders][:OFFENDERS_KEPT]

    @property
    def measurements(self) -> list[dict[str, Any]]:
        rows = (row for finding in self.findings for row in finding.measurements)
        return sorted(rows, key=lambda row: -row["figure"])

    @property
    def summary(self) -> str:
        """Figures alone. It names no file or document, so it is safe to publish."""
        if self.inapplicable:
            return f"does not apply: {self.inapplicable}"
        if self.is_pending and not self.failed:
            waiting = f"waiting for {name_shards(self.unchecked)}. " if self.unchecked else ""
            return f"not checked yet: {waiting}Materialize {self.check.asset} to run it"
        if not self.examined:
            return "no offending rows" if self.check.is_own else "found nothing to examine"
        if self.check.tells_faults and self.failed:
            hidden = int(self.figure or 0) - len(self.offenders)
            more = [f"There are {hidden:,} more."] * (hidden > 0)
            return " ".join([*(row["fault"] for row in self.offenders), *more])
        where = f", in {name_shards(self.failing_shards)}" if self.failing_shards else ""
        if self.check.has_limits:
            return f"{brief(self.figure or 0)} (allowed: {self.check.limit}){where}"
        return f"{self.figure:,} of {self.examined:,} offend{where}"

    def explain(self) -> str:
        check = self.check
        lines = [f"{check.asset}: the check {check.name} failed: {self.summary}."]
        lines.append(f"  Expected: {check.description}")
        for row in self.offenders[:3]:
            shown = {k: v for k, v in row.items() if k not in ("fault", "histogram") and v != ""}
            values = ", ".join(f"{name} {value}" for name, value in shown.items())
            lines.append("  " + ": ".join(filter(None, [values, row.get("fault")])))
        return "\n".join(lines)

    def record(self) -> CheckRecord:
        return CheckRecord(
            name=self.check.name,
            asset=self.check.asset,
            blocking=self.check.blocking and not self.is_blind,
            passed=self.passed,
            figure=None if self.figure is None else float(f"{self.figure:.6g}"),
            limit=self.check.limit,
            summary=self.summary,
        )


def records_of(results: Iterable[Result]) -> tuple[list[CheckRecord], list[InapplicableCheck]]:
    """As a manifest lists them: those that apply, and the others."""
    applied, others = [], []
    for result in results:
        if reason := result.inapplicable:
            check = result.check
            others.append(InapplicableCheck(name=check.name, asset=check.asset, reason=reason))
        else:
            applied.append(result.record())
    return applied, others


def name_shards(shards: Iterable[int]) -> str:
    """`shard 3`, or `shards 0-4, 7`."""
    ordered = sorted(shards)
    runs = [[s for _, s in run] for _, run in groupby(enumerate(ordered), lambda p: p[1] - p[0])]
    names = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"shards {names}" if len(ordered) > 1 else f"shard {names}"
