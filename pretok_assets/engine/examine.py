"""Run checks in DuckDB, and reduce each one's rows to a finding."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import duckdb

from pretok_assets.engine.check import Check, Finding
from pretok_assets.engine.context import Context
from pretok_assets.engine.database import Database, connect
from pretok_assets.engine.selection import Selection
from pretok_assets.errors import PretokError

OFFENDERS_KEPT = 5
_MEASUREMENTS_KEPT = 2000
_MAX_TEXT, _MAX_ITEMS = 300, 32


def examine(
    context: Context, selection: Selection, checks: Mapping[str, Check]
) -> dict[str, Finding]:
    findings = {}
    with connect(context, selection) as database:
        for key, check in checks.items():
            try:
                if check.evidence:
                    database.connection.register(
                        "evidence", check.evidence(database, **check.values)
                    )
                if check.is_own:
                    database.define_public_names(check.query)
                find = _measure if check.has_limits else _count_faults
                findings[key] = find(database, check)
            except duckdb.Error as error:
                raise PretokError(f"The check {check.name} could not run: {error}") from None
    return findings


def _count_faults(database: Database, check: Check) -> Finding:
    values = check.parameters(database.context.vocabulary)
    query = f"SELECT count(*), count(fault) FROM ({check.query})"
    ((examined, offending),) = database.execute(query, values).fetchall()
    if not offending:
        return Finding(examined, 0)
    order = "ORDER BY fault" if check.tells_faults else ""
    faults = f"FROM ({check.query}) WHERE fault IS NOT NULL"
    rows, shards = database.rows(f"{faults} {order} LIMIT {OFFENDERS_KEPT}", values), []
    if "shard" in rows[0]:
        shards = database.rows(f"SELECT DISTINCT try_cast(shard AS INT) AS shard {faults}", values)
    return Finding(examined, offending, shards=_shards(shards), offenders=plain(rows))


def _measure(database: Database, check: Check) -> Finding:
    rows = database.rows(
        f"FROM ({check.query}) ORDER BY ALL", check.parameters(database.context.vocabulary)
    )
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
