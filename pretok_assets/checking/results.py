"""A check's result: its findings in every shard, added up and put into words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pretok_assets.checking.examine import OFFENDERS_KEPT
from pretok_assets.engine.check import Check, Finding, Row
from pretok_assets.engine.wording import counted, fill, number, percent, spelled
from pretok_assets.store.sealed import CheckRecord, InapplicableCheck

_NAMED = 3
"""How many offending rows or sources a message names. It counts the others."""


@dataclass(frozen=True)
class Result:
    check: Check
    findings: Sequence[Finding]
    unchecked: Sequence[int] = ()
    """The shards that the check could not cover, because they are missing or stale."""
    is_due: bool = False
    """Whether the check has yet to run on data that is already there."""
    inapplicable: str | None = None
    """Why the check does not apply. Such a check has neither passed nor failed."""
    command: str | None = None
    """For a recipe's own check, the command that lists its rows. It holds local paths, so it is
    never published."""

    @property
    def failed(self) -> bool:
        return bool(self.offending)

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
    def offending(self) -> int:
        return sum(finding.offending for finding in self.findings)

    @property
    def examined_nothing(self) -> bool:
        """Whether the check examined nothing, and so proves nothing. That cannot be told of a
        recipe's own check, whose query returns only the offending rows."""
        return not self.examined and not self.check.is_own

    @property
    def passed(self) -> bool:
        return not (self.failed or self.is_pending or self.examined_nothing)

    @property
    def figure(self) -> float | None:
        """The number of offending rows or, where the check has limits, its worst measurement."""
        if not self.check.has_limits:
            return self.offending
        findings = [finding for finding in self.findings if finding.offending] or self.findings
        figures = [x for f in findings for x in (f.lowest, f.highest) if x is not None]
        return min(figures, key=self.check.rank, default=None)

    @property
    def failing_shards(self) -> list[int]:
        return sorted({shard for finding in self.findings for shard in finding.shards})

    @property
    def offenders(self) -> list[Row]:
        """A few of the offending rows, the worst first."""
        rows = [f.in_order(row) for f in self.findings for row in f.offenders]
        if self.check.has_limits:
            rows.sort(key=lambda row: self.check.rank(row["figure"]))
        return rows[:OFFENDERS_KEPT]

    @property
    def measurements(self) -> list[Row]:
        rows = (f.in_order(row) for f in self.findings for row in f.measurements)
        return sorted(rows, key=lambda row: -row["figure"])

    @property
    def summary(self) -> str:
        """The result in plain sentences. They name no file or document, so are safe to publish."""
        if self.inapplicable:
            return self.exemption().summary
        if self.failed:
            sentences = self._bad_news()
        elif self.is_pending:
            waits = f", as it waits for {name_shards(self.unchecked)}" if self.unchecked else ""
            sentences = [
                f"This check has not run on all the data yet{waits}",
                f"Materialize `{self.check.asset}`, or run `pretok build`",
            ]
        elif self.examined_nothing:
            sentences = [
                "This check found nothing that it could examine, so it proves nothing",
                "Read a few rows with `pretok trace` to see whether they are right",
            ]
        else:
            sentences = self._good_news()
        return " ".join(f"{sentence.removesuffix('.')}." for sentence in sentences if sentence)

    def _good_news(self) -> list[str]:
        wording, rows = self.check.wording, self.measurements
        if not rows or (wording.passed and not rows[0]["figure"]):
            return [self._fill(wording.passed, {})]
        is_excused = bool(rows[0].get("excused")) and not self.check.allows(rows[0]["figure"])
        extreme = "largest deviation among" if wording.scale == "chance" else "highest of"
        return [
            self._fill(wording.found, rows[0], is_outside=is_excused),
            f"That is the {extreme} {counted(self.examined, wording.unit)}" * (self.examined > 1),
            wording.excuse * is_excused,
            wording.note,
        ]

    def _bad_news(self) -> list[str]:
        wording = self.check.wording
        if wording.is_said_once:
            sources = sorted({source for finding in self.findings for source in finding.sources})
            places = [_name_sources(sources)] if sources else []
            places += [name_shards(self.failing_shards)] if self.failing_shards else []
            found = self._fill(wording.found, {}) + f" ({'; '.join(places)})" * bool(places)
            return [found, self._fill(wording.advice, {}), wording.note]
        named, sentences = self.offenders[:_NAMED], []
        # Rows that need the same advice stand together, and are followed by it.
        for advice, rows in groupby(named, self._advice):
            sentences += [
                *(self._fill(wording.found, row, is_outside=True) for row in rows),
                advice,
            ]
        if others := self.offending - len(named):
            verb = "is" if others == 1 else "are"
            sentences.insert(-1, f"{counted(others, f'more {wording.unit}')} {verb} affected too")
        return [*sentences, wording.note]

    def _advice(self, row: Row) -> str:
        wording = self.check.wording
        return self._fill((self._is_low(row) and wording.advice_if_low) or wording.advice, row)

    def _is_low(self, row: Row) -> bool:
        """Of an offending row. Its figure was rounded, perhaps onto the limit itself."""
        return self.check.at_least is not None and row["figure"] <= self.check.at_least

    def _fill(self, template: str, row: Row, *, is_outside: bool = False) -> str:
        unit, examined = self.check.wording.unit, self.examined
        few = {1: f"the one {unit}", 2: f"both {unit}s"}
        values: dict[str, Any] = {
            "examined": examined,
            "offending": self.offending,
            "all": few.get(examined, f"all {counted(examined, unit)}"),
            "some": f"{self.offending:,} of {counted(examined, unit)}",
            "limit": self._beside_limit(row, is_outside),
        }
        names = {key: spelled(str(row[key])) for key in ("source", "benchmark") if row.get(key)}
        return fill(template, row | names | values)

    def _beside_limit(self, row: Row, is_outside: bool) -> str:
        check, scale = self.check, self.check.wording.scale
        if scale == "chance":
            return f"which chance {'cannot' if is_outside else 'can'} explain"
        shown = percent if scale == "share" else number
        limits = [shown(limit) for limit in (check.at_least, check.at_most) if limit is not None]
        if not (is_outside and limits):
            return f"within the {'limits' if limits[1:] else 'limit'} of {' to '.join(limits)}"
        if self._is_low(row):
            return f"below the limit of {limits[0]}"
        return f"above the limit of {limits[-1]}"

    def explain(self) -> str:
        """The error for a failed check. Unlike the summary, it names files and documents."""
        check = self.check
        lines = [f"{check.asset}: the check {check.name} failed.", f"  {self.summary}"]
        if examples := list(filter(None, map(_describe, self.offenders[:_NAMED]))):
            lines += ["  For example:", *(f"    {example}" for example in examples)]
        if self.command:
            lines += ["  To list all its rows:", f"    {self.command}"]
        return "\n".join(lines)

    def record(self) -> CheckRecord:
        return CheckRecord(
            name=self.check.name,
            asset=self.check.asset,
            blocking=self.check.blocking and not self.examined_nothing,
            passed=self.passed,
            figure=None if self.figure is None else float(f"{self.figure:.6g}"),
            limit=self.check.limit,
            summary=self.summary,
        )

    def exemption(self) -> InapplicableCheck:
        check = self.check
        return InapplicableCheck(name=check.name, asset=check.asset, reason=self.inapplicable or "")


def _describe(row: Row) -> str:
    hidden = ("fault", "histogram", "excused")
    values = ", ".join(
        f"{k} {v}" for k, v in row.items() if k not in hidden and v not in ("", None)
    )
    return values and ": ".join(filter(None, [values, row.get("fault")]))


def _name_sources(sources: Sequence[str]) -> str:
    others = f" and {len(sources) - _NAMED:,} more" if sources[_NAMED:] else ""
    named = ", ".join(map(spelled, sources[:_NAMED]))
    return f"{'sources' if sources[1:] else 'source'} {named}{others}"


def records_of(results: Iterable[Result]) -> tuple[list[CheckRecord], list[InapplicableCheck]]:
    """The results as a manifest lists them: the checks that apply, and those that do not."""
    applied, others = [], []
    for result in results:
        if result.inapplicable:
            others.append(result.exemption())
        else:
            applied.append(result.record())
    return applied, others


def name_shards(shards: Iterable[int]) -> str:
    """`shard 3`, or `shards 0-4, 7`."""
    ordered = sorted(shards)
    runs = [[s for _, s in run] for _, run in groupby(enumerate(ordered), lambda p: p[1] - p[0])]
    names = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"shards {names}" if len(ordered) > 1 else f"shard {names}"
