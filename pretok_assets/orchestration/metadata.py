"""What Dagster's UI shows of each asset and check."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg

from pretok_assets.orchestration.plots import bar_chart, sparkline, table
from pretok_assets.publish.accounts import ledger_lines
from pretok_assets.publish.seal import Seal
from pretok_assets.quality.figures import length_bars
from pretok_assets.quality.results import Result, name_shards
from pretok_assets.quality.text import printable
from pretok_assets.stages.raw_corpus import Corpus
from pretok_assets.stages.survey import StageState
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import total

if TYPE_CHECKING:
    from pretok_assets.publish.hub import Publication

Metadata = dict[str, Any]
_ROWS_SHOWN = 50


def of_corpus(corpus: Corpus) -> Metadata:
    files = corpus.files()
    described: Metadata = {
        "files": len(files),
        "pieces": len(corpus.pieces),
        "bytes": sum(file.size for file in files),
    }
    if passed := corpus.passed_over:
        described["files passed over"] = len(passed)
        described["passed over"] = table(["file"], zip(passed[:_ROWS_SHOWN]))
    return described


def of_shard(shard: int, stage: StageState, results: Sequence[Result]) -> Metadata:
    manifests = [stage.done[unit.fingerprint] for unit in stage.units[shard]]
    ledger = total(manifests)
    records = sum(run.records for manifest in manifests for run in manifest.runs)
    described: Metadata = {
        "dagster/partition_row_count": records or ledger.items("rows")["written"],
        "stored bytes": sum(file.size for manifest in manifests for file in manifest.files()),
    }
    for quantity in ("documents", "tokens", "rows"):
        for item, amount in ledger.items(quantity).items():
            described[f"{quantity} {item.replace('_', ' ')}"] = amount
    lengths = _measured(results, "length_outlier_shards")
    return described | _length_charts(row for row in lengths if row["shard"] == shard)


def of_dataset(folder: Store, seal: Seal, results: Sequence[Result]) -> Metadata:
    manifest, figures = dataset.read_manifest(folder), seal.figures
    mix = []
    for name, source in manifest.ledger.sources.items():
        shares = [stretch.get(name, 0) for stretch in figures.source_mix]
        spread = f"{min(shares):.1%} to {max(shares):.1%}"
        mix.append((name, f"{source.share:.1%}", sparkline(shares), spread))
    return {
        "dagster/row_count": sum(split.rows for split in manifest.splits.values()),
        "train tokens": manifest.ledger.tokens["train"],
        "build": manifest.build,
        "report, in the store": f"{dataset.FOLDER}/{dataset.report_path(manifest.build)}",
        "ledger": table([" ", "documents", "tokens", "rows"], ledger_lines(manifest.ledger)),
        "source mix": table(["source", "tokens", "along the training order", "range"], mix),
        **_length_charts(_measured(results, "length_distribution")),
        "EOS per row": bar_chart("EOS", "rows", figures.eos_per_row),
        "commonest tokens": bar_chart("token (id)", "count", figures.commonest_tokens),
    }


def of_release(publication: "Publication") -> Metadata:
    return {
        "url": dg.MetadataValue.url(publication.url),
        "tag": publication.tag,
        "commit": publication.commit,
        "commits": publication.commits,
        "files added": len(publication.added),
        "files deleted": len(publication.deleted),
    }


def of_check(result: Result) -> dict[str, Any]:
    """A check that has not seen every shard is not green, but it blocks nothing yet."""
    described: Metadata = {"figure": result.figure, "limit": result.check.limit}
    if result.failing_shards:
        described["failing shards"] = name_shards(result.failing_shards)
    if result.unchecked:
        described["not checked"] = name_shards(result.unchecked)
    for title, rows in (("offending rows", result.offenders), ("measured", result.measurements)):
        if rows:
            names = [name for name in rows[0] if name != "histogram"]
            described[title] = table(names, ([row[n] for n in names] for row in rows[:_ROWS_SHOWN]))
    return {
        "passed": result.passed,
        "severity": dg.AssetCheckSeverity.ERROR if result.blocks else dg.AssetCheckSeverity.WARN,
        "description": result.summary,
        "metadata": described | _length_charts(_measured([result], "length_distribution")),
    }


def _length_charts(measurements: Iterable[dict[str, Any]]) -> Metadata:
    return {
        f"lengths in {printable(row['source'])}": bar_chart("tokens", "documents", length_bars(row))
        for row in measurements
    }


def _measured(results: Sequence[Result], check: str) -> Iterator[dict[str, Any]]:
    return (row for result in results if result.check.name == check for row in result.measurements)
