"""What Dagster's UI shows of each asset and check."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg
import numpy as np

from pretok_assets.publish.accounts import ledger_lines
from pretok_assets.quality.figures import Bars, Figures, length_bars
from pretok_assets.quality.results import Result, name_shards
from pretok_assets.quality.text import fenced, inline, markdown_table
from pretok_assets.recipe import Recipe
from pretok_assets.stages.columns import dataset_schema
from pretok_assets.stages.raw_corpus import Corpus
from pretok_assets.store import dataset, tables
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Manifest, total

if TYPE_CHECKING:
    from pretok_assets.publish.hub import Publication

Metadata = dict[str, Any]
_BAR_WIDTH = 40
_ROWS_SHOWN = 50


def of_definition(recipe: Recipe, asset: str) -> Metadata:
    schemas = {
        "sampled_subset": tables.TEXTS,
        "tokenized": tables.documents_schema(np.uint32),
        "packed": tables.rows_schema(np.uint32),
        "shuffled_shards": tables.rows_schema(np.uint32),
        **dict.fromkeys(("train_test_split", "dataset", "hub_release"), dataset_schema(recipe)),
    }
    kinds = {"source": "string", "file": "string", "bytes": "int64", "format": "string"}
    if asset in schemas:
        kinds = {field.name: str(field.type) for field in schemas[asset]}
    short = {"tokens": "list<token id>", "spans": "list<span>"}
    columns = [dg.TableColumn(name, short.get(name, kind)) for name, kind in kinds.items()]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def of_corpus(corpus: Corpus) -> Metadata:
    files = corpus.files()
    described: Metadata = {
        "files": len(files),
        "pieces": len(corpus.pieces),
        "bytes": sum(file.size for file in files),
    }
    if corpus.passed_over:
        described["passed over"] = _markdown(fenced("\n".join(corpus.passed_over[:1000])))
    return described


def of_shard(manifests: Sequence[Manifest]) -> Metadata:
    ledger = total(manifests)
    records = sum(run.records for manifest in manifests for run in manifest.runs)
    described: Metadata = {
        "dagster/partition_row_count": records or ledger.items("rows")["written"],
        "stored bytes": sum(file.size for manifest in manifests for file in manifest.files()),
    }
    for quantity in ("documents", "tokens", "rows"):
        described |= {f"{quantity} {item}": n for item, n in ledger.items(quantity).items()}
    return described


def of_stage(results: Sequence[Result]) -> Metadata:
    lengths = [
        row for r in results if r.check.name == "length_distribution" for row in r.measurements
    ]
    charts = [
        f"**{inline(row['source'])}**: median {row['median']:,} tokens\n\n"
        + _chart(length_bars(row))
        for row in lengths
    ]
    return {"document lengths": _markdown("\n\n".join(charts))} if charts else {}


def of_dataset(folder: Store, manifest: dataset.DatasetManifest, figures: Figures) -> Metadata:
    sources = list(manifest.ledger.sources)
    mix = [
        [f"{number / len(figures.source_mix):.0%}", *(f"{shares.get(s, 0):.1%}" for s in sources)]
        for number, shares in enumerate(figures.source_mix)
    ]
    ledger = markdown_table(["", "documents", "tokens", "rows"], ledger_lines(manifest.ledger))
    return {
        "dagster/row_count": sum(split.rows for split in manifest.splits.values()),
        "train tokens": manifest.ledger.tokens["train"],
        "build": manifest.build,
        "folder": dg.MetadataValue.path(folder.url),
        "report": dg.MetadataValue.path(f"{folder.url}/{dataset.report_path(manifest.build)}"),
        "ledger": _markdown(ledger),
        "EOS per row": _markdown(_chart(figures.eos_per_row)),
        "commonest tokens": _markdown(_chart(figures.commonest_tokens)),
        "source mix": _markdown(markdown_table(["training order, from", *sources], mix)),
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


def check_result(result: Result) -> dg.AssetCheckResult:
    """A check that has not seen every shard is not green, but it blocks nothing yet."""
    described: Metadata = {"figure": result.figure, "limit": result.check.limit}
    if result.failing_shards:
        described["failing shards"] = name_shards(result.failing_shards)
    if result.unchecked:
        described["not checked"] = name_shards(result.unchecked)
    for title, rows in (("offending rows", result.offenders), ("measured", result.measurements)):
        if rows:
            names = [name for name in rows[0] if name != "histogram"]
            cells = [[row[name] for name in names] for row in rows[:_ROWS_SHOWN]]
            described[title] = _markdown(markdown_table(names, cells))
    blocks = result.check.blocking and result.failed
    return dg.AssetCheckResult(
        check_name=result.check.name,
        passed=result.passed,
        severity=dg.AssetCheckSeverity.ERROR if blocks else dg.AssetCheckSeverity.WARN,
        description=result.summary,
        metadata=described | of_stage([result]),
    )


def _chart(bars: Bars) -> str:
    unit = max((count for _, count in bars), default=1) / _BAR_WIDTH
    width = max((len(label) for label, _ in bars), default=0)
    lines = [
        f"{label:>{width}} {'█' * round(count / unit):<{_BAR_WIDTH}} {count:,}"
        for label, count in bars
    ]
    return fenced("\n".join(lines) or "none")


_markdown = dg.MetadataValue.md
