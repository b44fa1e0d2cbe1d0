"""Keep Dagster in step with the store: a schedule backfills, and a sensor retires stale shards."""

from typing import Any

import dagster as dg

from pretok_assets.orchestration import metadata
from pretok_assets.orchestration.assets import asset_names
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.orchestration.resource import fail_killed_runs
from pretok_assets.publish.status import Status, read_status
from pretok_assets.quality.results import name_shards
from pretok_assets.stages.session import inspect_store
from pretok_assets.stages.survey import SHARDED
from pretok_assets.store.lock import is_locked

_WAITING = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
_LOCAL_SECONDS, _REMOTE_SECONDS = 30, 600


def define_schedule(pipeline: Pipeline, cron: str, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=pipeline.name("backfill"),
        description="Lists the sources again, and backfills what is missing or stale.",
        cron_schedule=cron,
        execution_timezone="UTC",
        job=job,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def backfill(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        now = pipeline.reloaded()
        if _is_busy(context.instance, now, job.name):
            return dg.SkipReason("A run is active on this store.")
        status = read_status(inspect_store(now.recipe, now.placement))
        if status.failed:
            check = status.failed[0].check
            return dg.SkipReason(
                f"The check {check.name} of {check.asset} failed, and nothing has changed since."
            )
        if reason := _first_stale(status, now):
            return dg.RunRequest(tags=now.all_shards() | {"pretok/stale": reason})
        return dg.SkipReason("Everything is current.")

    return backfill


def _is_busy(instance: dg.DagsterInstance, pipeline: Pipeline, job: str) -> bool:
    if is_locked(pipeline.placement.store(pipeline.recipe)):
        return True
    fail_killed_runs(instance, pipeline)
    return bool(instance.get_runs(dg.RunsFilter(job_name=job, statuses=_WAITING), limit=1))


def _first_stale(status: Status, pipeline: Pipeline) -> str | None:
    for stage in SHARDED:
        if missing := status.session.survey.missing(stage):
            return f"{stage}, {name_shards(missing)}"[:200]
    releases = pipeline.recipe.schedule and pipeline.recipe.schedule.release
    wanted = ["raw_corpus", "dataset", *(["hub_release"] if releases else [])]
    return next((asset for asset in wanted if not status.current[asset]), None)


def define_sensor(pipeline: Pipeline) -> dg.SensorDefinition:
    recipe = pipeline.recipe
    is_local = pipeline.placement.store(recipe).is_local and all(
        source.path and "://" not in "".join(source.path) for source in recipe.sources
    )

    @dg.sensor(
        name=pipeline.name("retire_stale_shards"),
        description="Shows as missing whatever a change to the recipe or sources has made stale.",
        minimum_interval_seconds=_LOCAL_SECONDS if is_local else _REMOTE_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        return dg.SkipReason(retire_stale(context.instance, pipeline.reloaded()))

    return sensor


def retire_stale(instance: dg.DagsterInstance, pipeline: Pipeline) -> str:
    """Dagster keeps a partition green for good, and can only forget a whole asset. So forget
    each asset that has a stale part, and report again the shards of it that are current."""
    store, names = pipeline.placement.store(pipeline.recipe), asset_names(pipeline)
    before = instance.get_latest_materialization_events(map(pipeline.key, names))
    if is_locked(store):
        return "A run is active on this store."
    if not any(before.values()):
        return "Nothing has been built yet."
    status = read_status(inspect_store(pipeline.recipe, pipeline.placement))
    if is_locked(store) or instance.get_latest_materialization_events(list(before)) != before:
        return "A run is active on this store."

    retired = []
    for name in names:
        key = pipeline.key(name)
        if name in SHARDED:
            current = status.session.survey[name].current
            shown = instance.get_materialized_partitions(key)
            if shown & set(pipeline.partitions.get_partition_keys()) - set(map(str, current)):
                retired.append(name)
                instance.wipe_assets([key])
                for shard in sorted(current.keys() & map(int, shown)):
                    counts = metadata.of_shard(current[shard])
                    event = dg.AssetMaterialization(key, metadata=counts, partition=str(shard))
                    instance.report_runless_asset_event(event)
        elif before.get(key) and not status.current[name]:
            retired.append(name)
            instance.wipe_assets([key])
    return (
        f"Now shown as missing: stale parts of {', '.join(retired)}."
        if retired
        else "Nothing is stale."
    )
