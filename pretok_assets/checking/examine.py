"""Run checks in DuckDB, and reduce each one's rows to a finding."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import duckdb

from pretok_assets.checking.database import Database, connect
from pretok_assets.checking.selection import Selection
from pretok_assets.engine.check import Check, Finding, Row
from pretok_assets.engine.context import Context
from pretok_assets.errors import PretokError

OFFENDERS_KEPT = 5
_MEASUREMENTS_KEPT = {"all": 2000, "shard": 50}
_MAX_TEXT, _MAX_ITEMS = 300, 32


def examine(
    context: Context, selection: Selection, checks: Mapping[str, Check], *, hashes: bool = False
) -> dict[str, Finding]:
    """With `hashes`, every table of the selection is first compared with its checksum."""
    findings = {}
    with connect(context, selection) as database:
        if hashes:
            database.require_intact()
        for key, check in checks.items():
            with explained(f"check {check.name}"):
                values = database.prepare(check)
                if check.is_own:
                    database.define_public_names(check.query)
                find = _measure if check.has_limits else _count_faults
                findings[key] = find(database, check, values)
    return findings


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise PretokError(f"The {what} could not run: {error}") from None


def add_up(parts: Iterable[Mapping[str, Finding]]) -> dict[str, Finding]:
    """Join the findings of a check that was divided among tasks. Such a check has no limits."""
    findings: dict[str, Finding] = {}
    for key, found in (each for part in parts for each in part.items()):
        if earlier := findings.get(key):
            found = Finding(
                earlier.examined + found.examined,
                earlier.offending + found.offending,
                shards=tuple(sorted({*earlier.shards, *found.shards})),
                offenders=(earlier.offenders + found.offenders)[:OFFENDERS_KEPT],
                sources=tuple(sorted({*earlier.sources, *found.sources})),
                columns=earlier.columns or found.columns,
            )
        findings[key] = found
    return findings


def _count_faults(database: Database, check: Check, values: dict[str, Any]) -> Finding:
    query = f"SELECT count(*), count(fault) FROM ({check.query})"
    ((examined, offending),) = database.execute(query, values).fetchall()
    if not offending:
        return Finding(examined, 0)
    faults = f"FROM ({check.query}) WHERE fault IS NOT NULL"
    order = "" if check.is_own else f"ORDER BY {check.worst_first}"
    rows, shards, sources = (
        database.rows(f"{faults} {order} LIMIT {OFFENDERS_KEPT}", values),
        [],
        [],
    )
    if "shard" in rows[0]:
        shards = database.rows(f"SELECT DISTINCT try_cast(shard AS INT) AS shard {faults}", values)
    # Sources are named in the summary, and a user's query may put anything in that column.
    if "source" in rows[0] and not check.is_own:
        sources = database.rows(f"SELECT DISTINCT source {faults} AND source <> ''", values)
    if check.is_own:  # its `fault` is only there to be counted
        rows = [{name: value for name, value in row.items() if name != "fault"} for row in rows]
    return Finding(
        examined,
        offending,
        shards=_shards(shards),
        offenders=plain(rows),
        sources=tuple(sorted(row["source"] for row in sources)),
        columns=tuple(rows[0]),
    )


def _measure(database: Database, check: Check, values: dict[str, Any]) -> Finding:
    rows = database.rows(f"FROM ({check.query}) ORDER BY ALL", values)
    rows = sorted((row for row in rows if row["figure"] is not None), key=lambda r: -r["figure"])
    outside = [
        row for row in rows if not (row.get("excused") or check.allows(float(row["figure"])))
    ]
    outside.sort(key=lambda row: check.rank(float(row["figure"])))
    figures = [float(row["figure"]) for row in outside or rows]
    return Finding(
        examined=len(rows),
        offending=len(outside),
        lowest=min(figures, default=None),
        highest=max(figures, default=None),
        shards=_shards(outside),
        offenders=plain(outside[:OFFENDERS_KEPT]),
        measurements=plain(rows[: _MEASUREMENTS_KEPT[check.scope]]),
        columns=tuple(rows[0]) if rows else (),
    )


def _shards(rows: list[Row]) -> tuple[int, ...]:
    return tuple(sorted({row["shard"] for row in rows if row.get("shard") is not None}))


def plain(rows: list[Row]) -> tuple[Row, ...]:
    """The rows as JSON values, with long texts and lists cut short."""
    return tuple({name: _plain(value) for name, value in row.items()} for row in rows)


def _plain(value: object) -> object:
    match value:
        case None | bool() | int():
            return value
        case float() | Decimal():
            return float(f"{value:.6g}")
        case bytes():
            return value.hex()[:_MAX_TEXT]
        case list():
            return [_plain(item) for item in value[:_MAX_ITEMS]]
    return str(value)[:_MAX_TEXT]
