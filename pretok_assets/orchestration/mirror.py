"""Make Dagster show what the store holds now. Events are only ever added: no history is lost.

A stale asset fails its check `up_to_date`, which says what to press. An asset that is current, but
shows as missing or failed, is reported as materialized.
"""

from collections.abc import Iterator

import dagster as dg

from pretok_assets.checking.results import Result
from pretok_assets.engine.check import UP_TO_DATE
from pretok_assets.engine.state import corpus_record
from pretok_assets.graph import prepare
from pretok_assets.orchestration import evaluations, metadata
from pretok_assets.orchestration.activity import BUSY, is_busy
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.metadata import DATA_VERSION
from pretok_assets.orchestration.pipeline import DATASET, READY, RELEASE, Pipeline
from pretok_assets.publish.status import Status, read_status

_LOCAL_SECONDS, _REMOTE_SECONDS = 30, 600
_EMPTY_SHARDS_PER_TICK = 100
"""The limit for each stage. A command may leave thousands unrecorded, and a tick has a minute."""
_SKIPS = "pretok/skips_checks"
_OWN_METADATA = {"pieces", "stored bytes", "train tokens", "files added"}


def define_sensor(pipeline: Pipeline) -> dg.SensorDefinition:
    listed = (*pipeline.recipe.sources, *pipeline.recipe.decontaminate)
    is_local = pipeline.store.is_local and all(
        each.path and "://" not in "".join(each.path) for each in listed
    )

    @dg.sensor(
        name=pipeline.name("mirror_store"),
        description="Fails the check `up_to_date` of each asset that has become stale.",
        minimum_interval_seconds=_LOCAL_SECONDS if is_local else _REMOTE_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        asset_selection=pipeline.keys,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason | dg.RunRequest:
        with explained():
            outcome = _mirror(context.instance, pipeline.reloaded())
        return dg.SkipReason(outcome) if isinstance(outcome, str) else outcome

    return sensor


def _mirror(instance: dg.DagsterInstance, pipeline: Pipeline) -> str | dg.RunRequest:
    before = list(map(instance.get_latest_materialization_event, pipeline.keys))
    if is_busy(instance, pipeline):
        return BUSY
    context = prepare(pipeline.recipe, pipeline.options)
    if not any(before) and context.store.read_if_present(corpus_record(context)) is None:
        return "Nothing has been built yet."
    status = read_status(context)
    lacking = {
        asset: list(_materializations(instance, pipeline, status, asset))
        for asset, event in zip(pipeline.assets, before, strict=True)
        if not _is_someone_elses(event)
    }
    # Ask again last: a run that was launched meanwhile has made its assets look unfinished.
    has_run_since = list(map(instance.get_latest_materialization_event, pipeline.keys)) != before
    if has_run_since or is_busy(instance, pipeline):
        return BUSY

    for asset, made in lacking.items():
        for materialization in made:
            instance.report_runless_asset_event(materialization)
        for evaluation in _evaluations(instance, pipeline, status, asset):
            instance.report_runless_asset_event(evaluation)
    if status.blocker and (unrun := [*_unrun_checks(instance, pipeline, list(lacking))]):
        return dg.RunRequest(asset_selection=[], asset_check_keys=unrun, tags={_SKIPS: "true"})
    stale = [asset for asset in pipeline.assets if staleness(pipeline, status, asset)]
    return f"Missing or stale: {', '.join(stale)}." if stale else "Everything is current."


def _unrun_checks(
    instance: dg.DagsterInstance, pipeline: Pipeline, assets: list[str]
) -> Iterator[dg.AssetCheckKey]:
    """Dagster shows a check as failed if a run failed before it. Only a run that succeeds without
    giving it a result can show it as skipped, so the sensor starts one, which makes nothing."""
    for asset in assets:
        for name in pipeline.checks_of(asset):
            key = dg.AssetCheckKey(pipeline.key(asset), name)
            record = instance.get_latest_asset_check_evaluation_record(key)
            if record and not getattr(record.evaluation, "description", None):
                run = instance.get_run_by_id(record.run_id)
                if run and run.is_failure and _SKIPS not in run.tags:
                    yield key


def _is_someone_elses(event: dg.EventLogEntry | None) -> bool:
    """Whether another asset has this key, in an instance that is shared."""
    last = event.asset_materialization if event else None
    return last is not None and _OWN_METADATA.isdisjoint(last.metadata)


def staleness(pipeline: Pipeline, status: Status, asset: str) -> str | None:
    """Say why an asset is stale and what to press, or return None if it is current."""
    press = pipeline.what_to_press("release" if asset == RELEASE else "build")
    if (blocker := status.blocker) and asset != pipeline.graph.root.name:
        name, stage = blocker.check.name, blocker.check.asset
        if stage in pipeline.graph.upstream(asset):
            press = (
                f"It is blocked, because the check `{name}` of `{stage}` failed. {blocker.summary}"
            )
    if asset == RELEASE:
        return None if status.publication else f"The Hub does not have the current dataset. {press}"
    if asset == DATASET:
        problem = f"It is not sealed for the recipe and sources as they are now. {press}"
        return None if status.seal else press if status.blocker else problem
    if status.is_cleaned:
        return f"Its files were cleaned away. Only a release or an export needs them. {press}"
    if asset in status.state.stages:
        missing = status.state.missing(asset)
        return evaluations.stale_shards(missing, press) if missing else None
    return None if status.is_pinned else f"It does not list the sources as they are. {press}"


def evaluations_of(
    pipeline: Pipeline, status: Status, asset: str, results: list[Result]
) -> evaluations.Evaluations:
    problem = staleness(pipeline, status, asset)
    found = evaluations.of_checks(problem, results)
    if asset == DATASET and status.seal:
        found |= evaluations.of_seal(status.state.context, status.seal)
    elif asset == DATASET:
        found |= evaluations.of_no_seal(str(problem), is_blocked=bool(status.blocker))
    return found


def _report(status: Status, asset: str) -> metadata.Report | None:
    """The report of a current asset. A stage whose only current shards are empty gets none."""
    state = status.state
    if asset in state.stages:
        results = status.results_of(asset)
        return metadata.of_stage(state[asset], results) if state[asset].manifests else None
    if asset == RELEASE:
        return metadata.of_release(status.publication) if status.publication else None
    if asset == DATASET:
        return metadata.of_dataset(state, status.seal) if status.seal else None
    return metadata.of_corpus(state.corpus) if state.corpus and status.is_pinned else None


def _materializations(
    instance: dg.DagsterInstance, pipeline: Pipeline, status: Status, asset: str
) -> Iterator[dg.AssetMaterialization]:
    if not (report := _report(status, asset)):
        return
    key, event = pipeline.key(asset), instance.get_latest_materialization_event(pipeline.key(asset))
    last = event.asset_materialization if event else None
    tags = dict(last.tags or {}) if last else {}
    # Do not correct a materialization that a run on another store recorded under this key.
    is_outdated = pipeline.store_tag in tags and tags[DATA_VERSION] != report.version
    # If the version is unchanged, keep the tags, which record the versions of its inputs.
    if tags.get(DATA_VERSION) != report.version:
        tags = {DATA_VERSION: report.version, pipeline.store_tag: ""}
    if asset not in status.state.stages:
        if not event or is_outdated or _has_failed_since(instance, key, event):
            yield dg.AssetMaterialization(key, metadata=report.metadata, tags=tags)
        return
    stage, partitions = status.state[asset], pipeline.partitions
    shown = instance.get_status_by_partition(key, partitions.get_partition_keys(), partitions) or {}
    unrecorded = [n for n, own in stage.current.items() if not (own.manifests or shown.get(str(n)))]
    for shard in sorted(stage.current.keys() - unrecorded[_EMPTY_SHARDS_PER_TICK:]):
        is_shown = getattr(shown.get(str(shard)), "name", None) == "MATERIALIZED"
        if not is_shown or (is_outdated and not status.state.missing(asset)):
            counts = report.metadata | metadata.of_shard(shard, stage, status.results_of(asset))
            yield dg.AssetMaterialization(key, metadata=counts, partition=str(shard), tags=tags)


def _has_failed_since(
    instance: dg.DagsterInstance, key: dg.AssetKey, made: dg.EventLogEntry
) -> bool:
    """Whether a later run was meant to make this asset, and failed."""
    (record,) = instance.get_asset_records([key])
    planned_by = record.asset_entry.last_run_id
    run = instance.get_run_by_id(planned_by) if planned_by and planned_by != made.run_id else None
    return bool(run and run.is_failure)


def _evaluations(
    instance: dg.DagsterInstance, pipeline: Pipeline, status: Status, asset: str
) -> Iterator[dg.AssetCheckEvaluation]:
    """Yield the check results that Dagster lacks, or that differ from those that it shows.

    Dagster forgets a result once another run has materialized its asset. Apart from such
    results, only `up_to_date` changes while shards are stale.
    """
    key, problem = pipeline.key(asset), staleness(pipeline, status, asset)
    if not (made := instance.get_latest_materialization_event(key)):
        return
    for name, evaluation in evaluations_of(
        pipeline, status, asset, status.results_of(asset)
    ).items():
        record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, name))
        is_forgotten = not record or (
            record.run_id != made.run_id and record.create_timestamp <= made.timestamp
        )
        may_change = not problem or name in (UP_TO_DATE, READY)
        # A check that a failed run only planned has a record, but no description.
        shown = getattr(record and record.evaluation, "description", None)
        if is_forgotten or (may_change and shown != evaluation["description"]):
            yield dg.AssetCheckEvaluation(key, name, **evaluation)
