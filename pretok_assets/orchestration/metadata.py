"""What Dagster's UI shows of each asset."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import dagster as dg

from pretok_assets.checking.results import Result
from pretok_assets.dataset.accounts import tables_of, train_shares
from pretok_assets.dataset.seal import Seal
from pretok_assets.dataset.versions import older_builds, stored_builds
from pretok_assets.engine.state import StageState, State
from pretok_assets.engine.wording import percent
from pretok_assets.orchestration.plots import bar_chart, length_charts, sparkline, table
from pretok_assets.publish.publication import Publication
from pretok_assets.sources import Corpus
from pretok_assets.store.records import content_fingerprint
from pretok_assets.store.sealed import read_manifest

Metadata = dict[str, Any]
DATA_VERSION = "dagster/data_version"
_ROWS_SHOWN = 50


class Report(NamedTuple):
    version: str
    """The data version: the same content has the same one."""
    metadata: Metadata


def of_corpus(corpus: Corpus) -> Report:
    files = corpus.files()
    described: Metadata = {
        "files": len(files),
        "pieces": len(corpus.pieces),
        "bytes": sum(file.size for file in files),
    }
    if passed := corpus.passed_over:
        described["files passed over"] = len(passed)
        described["passed over"] = table(["file"], zip(passed[:_ROWS_SHOWN]))
    return Report(content_fingerprint(corpus.inputs()), described)


def of_stage(stage: StageState, results: Iterable[Result]) -> Report:
    """The shards of one run share a data version, so it is that of the whole stage."""
    rows = [(result.check.name, result.inapplicable) for result in results if result.inapplicable]
    described = {"checks that do not apply": table(["check", "why"], rows)} if rows else {}
    return Report(stage.data_version(), described)


def of_shard(
    shard: int, stage: StageState, results: Sequence[Result], made: int | None = None
) -> Metadata:
    """`made` counts the units that this run made."""
    own = stage.current[shard]
    manifests, ledger = own.manifests, own.ledger
    described: Metadata = {
        "dagster/partition_row_count": own.records or sum(ledger.items("rows").values()),
        "stored bytes": own.size,
    }
    if made is not None:
        described |= {"units made": made, "units reused": len(manifests) - made}
        described |= {"reused": not made} if manifests else {}
    if not manifests:
        described["empty"] = True
    for quantity in ("documents", "tokens", "rows"):
        for item, amount in ledger.items(quantity).items():
            described[f"{quantity} {item.replace('_', ' ')}"] = amount
    return described | length_charts(
        row for r in results for row in r.measurements if row.get("shard") == shard
    )


def of_dataset(state: State, seal: Seal) -> Report:
    recipe, folder, figures = state.context.recipe, state.context.folder, seal.figures
    manifest = read_manifest(folder)
    mix = []
    for name, share in train_shares(manifest.ledger).items():
        along = figures.shares_of(name)
        spread = f"{percent(min(along))} to {percent(max(along))}"
        mix.append((name, percent(share), sparkline(along), spread))
    described = {
        "path": dg.MetadataValue.path(folder.url),
        "report": dg.MetadataValue.path(f"{folder.url}/{manifest.report_path}"),
        "load it with": f"datasets.{manifest.load_call(folder.url)}",
        "dagster/row_count": sum(split.rows for split in manifest.splits.values()),
        "train tokens": manifest.ledger.tokens["train"],
        "build": manifest.build,
        "bytes of older builds": sum(each.bytes for each in older_builds(stored_builds(folder))),
        **{title: table(*each) for title, each in tables_of(recipe, manifest).items()},
        "source mix": table(["source", "share of train", "along the training order", "range"], mix),
        **length_charts(figures.lengths),
        "EOS per row": bar_chart(["EOS", "rows"], figures.eos_per_row),
        "commonest tokens": bar_chart(["token", "id", "count"], figures.top_tokens),
    }
    return Report(manifest.build, described)


def of_release(publication: Publication) -> Report:
    described = {
        "url": dg.MetadataValue.url(publication.url),
        "tag": publication.tag,
        "commit": publication.commit,
        "commits": publication.commits,
        "files added": len(publication.added),
        "files deleted": len(publication.deleted),
    }
    return Report(publication.tag, described)
