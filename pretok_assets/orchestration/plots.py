"""Plots as tables of text. Dagster shows a table in place, and hides an image behind a link."""

from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from pretok_assets.dataset.figures import length_bars
from pretok_assets.dataset.text import printable

_BAR_WIDTH = 24
_WIDTHS = "▌█"  # finer steps come from another font, at another height
_HEIGHTS = "▁▂▃▄▅▆▇█"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> dg.TableMetadataValue:
    """Dagster shows each cell as plain text, so corpus text cannot become markup."""
    records = [dg.TableRecord(dict(zip(header, map(cell, row), strict=True))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema(list(map(dg.TableColumn, header))))


def bar_chart(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> dg.TableMetadataValue:
    """A table with a bar for the count that ends each row."""
    longest = max((row[-1] for row in rows), default=0)
    return table([*header, " "], [(*row, _bar(row[-1], longest)) for row in rows])


def length_charts(measurements: Iterable[dict[str, Any]]) -> dict[str, dg.TableMetadataValue]:
    return {
        f"lengths in {printable(row['source'])}": bar_chart(
            ["tokens", "documents"], length_bars(row)
        )
        for row in measurements
        if "histogram" in row
    }


def sparkline(values: Sequence[float]) -> str:
    """From zero to the largest value."""
    top = max(values) or 1
    return "".join(_HEIGHTS[round(value / top * (len(_HEIGHTS) - 1))] for value in values)


def _bar(count: int, longest: int) -> str:
    """Only a count of zero has no bar."""
    if not count:
        return ""
    full, rest = divmod((count * _BAR_WIDTH * len(_WIDTHS) - 1) // longest, len(_WIDTHS))
    return _WIDTHS[-1] * full + _WIDTHS[rest]


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.6g}"
    if type(value) is int:
        return f"{value:,}"
    return "" if value is None else printable(str(value))
