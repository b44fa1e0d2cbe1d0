"""`report.html`: one page that needs no network and runs no script."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from pretok_assets.engine.results import Result
from pretok_assets.quality.accounts import benchmark_lines, phase_lines
from pretok_assets.quality.figures import Figures, length_bars
from pretok_assets.quality.text import printable
from pretok_assets.quality.trace import TracedRow
from pretok_assets.store.sealed import DatasetManifest


def render_report(
    manifest: DatasetManifest,
    ledger: Sequence[Sequence[str]],
    results: Sequence[Result],
    figures: Figures,
    rows: Sequence[TracedRow],
) -> str:
    page = _template().render(
        manifest=manifest,
        ledger=ledger,
        phases=phase_lines(manifest.phases),
        benchmarks=benchmark_lines(manifest.benchmarks),
        results=[result for result in results if not result.inapplicable],
        figures=figures,
        lengths=[
            (row, length_bars(row)) for row in sorted(figures.lengths, key=lambda r: r["source"])
        ],
        rows=rows,
    )
    return printable(page)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("pretok_assets.quality", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format}
    return environment.get_template("report.html.jinja")
