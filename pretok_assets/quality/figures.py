"""The plots of a finished build, as numbers. The report and Dagster's UI each draw them."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from pretok_assets.checks.packed import IDS_OUT
from pretok_assets.engine.check import Query, Summary
from pretok_assets.engine.context import Context
from pretok_assets.engine.database import Database, connect
from pretok_assets.engine.dividing import Divider
from pretok_assets.engine.selection import Selection

_STRETCHES = 20
_COMMONEST = 20
_EXACT_EOS_COUNTS = 8
_EOS_COUNTS = Summary(
    "eos_counts",
    divides="facts",
    query=f"""
        SELECT if(n < {_EXACT_EOS_COUNTS}, n, 1 << floor(log2(n))::INT) AS low, count(*) AS rows
        FROM (SELECT len(eos_at) AS n FROM _facts) WHERE n IS NOT NULL GROUP BY 1""",
)
_STRETCH_TOKENS = Summary(
    "stretch_tokens",
    divides="provenance",
    query=f"""
        SELECT idx * {_STRETCHES} // (SELECT sum(rows)::BIGINT FROM _files WHERE split = 'train')
            AS stretch, source, sum(length)::BIGINT AS tokens
        FROM _spans WHERE split = 'train' GROUP BY ALL""",
)
_READ = Query(summaries=(_EOS_COUNTS, IDS_OUT, _STRETCH_TOKENS))

Bars = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Figures:
    eos_per_row: Bars
    commonest_tokens: Bars
    source_mix: tuple[dict[str, float], ...]
    """Each source's share of the tokens, in equal stretches of the training order."""
    lengths: tuple[dict[str, Any], ...] = ()
    """For each source, the quantiles and the histogram of its documents' lengths."""


def measure_figures(divider: Divider, lengths: list[dict[str, Any]]) -> Figures:
    (selection,) = divider.selections(_READ)
    figures: Figures = divider.run([partial(_measure, divider.context, selection, lengths)])[0]
    return figures


def _measure(context: Context, selection: Selection, lengths: list[dict[str, Any]]) -> Figures:
    with connect(context, selection) as database:
        database.prepare(_READ)
        return Figures(
            _eos_per_row(database), _commonest(database), _source_mix(database), tuple(lengths)
        )


def length_bars(measurement: dict[str, Any]) -> Bars:
    """The histogram in a row of the check `length_distribution`."""
    counts = dict(measurement["histogram"])
    powers = range(min(counts), max(counts) + 1)
    return tuple((_between(2**p, 2 ** (p + 1) - 1), counts.get(p, 0)) for p in powers)


def _between(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _eos_per_row(database: Database) -> Bars:
    bins = database.execute("SELECT low, sum(rows) FROM _eos_counts GROUP BY 1 ORDER BY 1")
    return tuple(
        (_between(low, low if low < _EXACT_EOS_COUNTS else 2 * low - 1), rows)
        for low, rows in bins.fetchall()
    )


def _commonest(database: Database) -> Bars:
    counts = database.execute(f"""
        SELECT id, sum(amount) FROM _ids_out_sums WHERE item = 'rows'
        GROUP BY id ORDER BY 2 DESC, 1 LIMIT {_COMMONEST}""")
    tokenizer = database.context.reference()

    def spell(id_: int) -> str:
        text = tokenizer.decode([id_])
        return f"{json.dumps(text, ensure_ascii=False)} ({id_})"

    return tuple((spell(id_), amount) for id_, amount in counts.fetchall())


def _source_mix(database: Database) -> tuple[dict[str, float], ...]:
    shares = database.execute("""
        SELECT stretch, source, sum(tokens) / sum(sum(tokens)) OVER (PARTITION BY stretch)
        FROM _stretch_tokens GROUP BY stretch, source ORDER BY ALL""")
    stretches: dict[int, dict[str, float]] = {}
    for stretch, source, share in shares.fetchall():
        stretches.setdefault(stretch, {})[source] = round(share, 4)
    return tuple(stretches.values())
