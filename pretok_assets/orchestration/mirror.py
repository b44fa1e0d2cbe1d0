"""Make Dagster show what the store holds now: a shard is green only while it is current.

Dagster keeps a partition green for good, and can forget only a whole asset. So an asset with a
stale part is wiped, and what is current in it is reported again.
Cost: that asset's event history. Its runs and their logs stay.
"""

from collections.abc import Iterator

import dagster as dg

from pretok_assets.orchestration import metadata
from pretok_assets.orchestration.activity import BUSY, is_busy
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.publish.status import Status, read_status
from pretok_assets.stages import raw_corpus
from pretok_assets.stages.survey import SHARDED

_LOCAL_SECONDS, _REMOTE_SECONDS = 30, 600

Part = str | None
"""A partition's key, or `None` for the whole of an asset that has no partitions."""


def define_sensor(pipeline: Pipeline) -> dg.SensorDefinition:
    is_local = pipeline.store.is_local and all(
        source.path and "://" not in "".join(source.path) for source in pipeline.recipe.sources
    )

    @dg.sensor(
        name=pipeline.name("mirror_store"),
        description="Shows as missing whatever a change to the recipe or sources has made stale.",
        minimum_interval_seconds=_LOCAL_SECONDS if is_local else _REMOTE_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        with explained():
            return dg.SkipReason(_mirror(context.instance, pipeline.reloaded()))

    return sensor


def _mirror(instance: dg.DagsterInstance, pipeline: Pipeline) -> str:
    latest = instance.get_latest_materialization_events(pipeline.keys)
    if is_busy(instance, pipeline):
        return BUSY
    if not any(latest.values()) and pipeline.store.read_if_present(raw_corpus.RECORD) is None:
        return "Nothing has been built yet."
    status = read_status(pipeline.recipe, pipeline.placement)
    has_run_since = instance.get_latest_materialization_events(pipeline.keys) != latest
    if has_run_since or is_busy(instance, pipeline):
        return BUSY

    stale = []
    for asset, key in zip(pipeline.assets, pipeline.keys, strict=True):
        shown = _shown(instance, key)
        if shown - _current(status, asset):
            instance.wipe_assets([key])
            stale.append(asset)
            shown = set()
        if _has_work(status, asset):
            for event in _news(instance, status, key, shown):
                instance.report_runless_asset_event(event)
    return f"Retired what was stale in {', '.join(stale)}." if stale else "Nothing shown is stale."


def _shown(instance: dg.DagsterInstance, key: dg.AssetKey) -> set[Part]:
    if key.path[-1] in SHARDED:
        return set(instance.get_materialized_partitions(key))
    return {None} if instance.get_latest_materialization_event(key) else set()


def _current(status: Status, asset: str) -> set[Part]:
    if asset in SHARDED:
        return set(map(str, status.survey[asset].current))
    return {None} if status.is_current(asset) else set()


def _has_work(status: Status, asset: str) -> bool:
    """A shard that owns nothing is current before it ever runs. That alone is no news."""
    return bool(status.survey[asset].manifests()) if asset in SHARDED else status.is_current(asset)


def _news(
    instance: dg.DagsterInstance, status: Status, key: dg.AssetKey, shown: set[Part]
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    asset = key.path[-1]
    for part in _current(status, asset) - shown:
        yield dg.AssetMaterialization(key, metadata=_describe(status, asset, part), partition=part)
    for result in status.results_of(asset):
        check = dg.AssetCheckKey(key, result.check.name)
        record = instance.get_latest_asset_check_evaluation_record(check)
        # A check that a failed run only planned has a record, but no description.
        if getattr(record and record.evaluation, "description", None) != result.summary:
            yield dg.AssetCheckEvaluation(key, check.name, **metadata.of_check(result))


def _describe(status: Status, asset: str, part: Part) -> metadata.Metadata:
    if part is not None:
        return metadata.of_shard(int(part), status.survey[asset], status.results_of(asset))
    if asset == "raw_corpus" and status.survey.corpus:
        return metadata.of_corpus(status.survey.corpus)
    if asset == "dataset" and status.seal:
        return metadata.of_dataset(status.folder, status.seal, status.results)
    return {}
