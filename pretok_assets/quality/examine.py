"""Run checks in DuckDB, and reduce each one's rows to a finding."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import duckdb

from pretok_assets.errors import PretokError
from pretok_assets.quality.check import Check, Finding, parameters
from pretok_assets.quality.database import Database, connect
from pretok_assets.quality.scope import Scope
from pretok_assets.stages.context import Context

OFFENDERS_KEPT = 5
_MEASUREMENTS_KEPT = 2000
_MAX_TEXT, _MAX_ITEMS = 200, 32


def examine(context: Context, scope: Scope, checks: Sequence[Check]) -> dict[str, Finding]:
    findings = {}
    with connect(context, scope) as database:
        for check in checks:
            try:
                if check.evidence:
                    database.connection.register("evidence", check.evidence(context, database))
                if check.is_own:
                    database.define_public_views(check.query)
                find = _measure if check.has_limits else _count_faults
                findings[check.name] = find(database, check)
            except duckdb.Error as error:
                raise PretokError(f"The check {check.name} could not run: {error}") from None
    return findings


def _count_faults(database: Database, check: Check) -> Finding:
    values = parameters(database.context) if not check.is_own else {}
    query = f"SELECT count(*), count(fault) FROM ({check.query})"
    ((examined, offending),) = database.execute(query, values).fetchall()
    if not offending:
        return Finding(examined, 0)
    faults = f"FROM ({check.query}) WHERE fault IS NOT NULL"
    rows, shards = database.rows(f"{faults} LIMIT {OFFENDERS_KEPT}", values), []
    if "shard" in rows[0]:
        shards = database.rows(f"SELECT DISTINCT try_cast(shard AS INT) AS shard {faults}", values)
    return Finding(examined, offending, shards=_shards(shards), offenders=plain(rows))


def _measure(database: Database, check: Check) -> Finding:
    rows = database.rows(f"FROM ({check.query}) ORDER BY ALL", parameters(database.context))
    rows = sorted((row for row in rows if row["figure"] is not None), key=lambda r: -r["figure"])
    figures = [float(row["figure"]) for row in rows]
    outside = [row for row, x in zip(rows, figures, strict=True) if not check.allows(x)]
    return Finding(
        examined=len(rows),
        offending=len(outside),
        lowest=min(figures, default=None),
        highest=max(figures, default=None),
        shards=_shards(outside),
        offenders=plain(outside[:OFFENDERS_KEPT]),
        measurements=plain(rows[:_MEASUREMENTS_KEPT]),
    )


def _shards(rows: list[dict[str, Any]]) -> tuple[int, ...]:
    return tuple(sorted({row["shard"] for row in rows if row.get("shard") is not None}))


def plain(rows: list[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """Rows as short JSON values."""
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
