"""On each tick, list the sources again and backfill what is missing or stale.

The backfill is one run over every shard. A current shard costs only a read of its manifests.
"""

from typing import Any

import dagster as dg

from pretok_assets.checking.results import name_shards
from pretok_assets.dataset.queries import require_valid_checks
from pretok_assets.dataset.text import printable
from pretok_assets.engine.session import claim_store
from pretok_assets.errors import RecipeError
from pretok_assets.graph import prepare
from pretok_assets.orchestration.activity import BUSY, is_busy
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.mirror import staleness
from pretok_assets.orchestration.pipeline import DATASET, Pipeline
from pretok_assets.publish.status import Status, read_status
from pretok_assets.recipe.model import Schedule

_TAG_LENGTH = 200


def define_schedule(
    pipeline: Pipeline, settings: Schedule, jobs: dict[str, Any]
) -> dg.ScheduleDefinition:
    job = "release" if settings.release else "build"

    def backfill(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with explained():
            return _decide(context.instance, pipeline, job)

    try:
        return dg.ScheduleDefinition(
            name=pipeline.name("backfill"),
            description="Lists the sources again, and backfills what is missing or stale.",
            cron_schedule=settings.cron,
            execution_timezone="UTC",
            job=jobs[job],
            execution_fn=backfill,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise RecipeError(
            f"schedule.cron: {settings.cron!r} is not a cron line of five fields, "
            "such as '0 3 * * *'."
        ) from None


def _decide(
    instance: dg.DagsterInstance, loaded: Pipeline, job: str
) -> dg.RunRequest | dg.SkipReason:
    pipeline = loaded.reloaded()
    if pipeline.outline != loaded.outline:
        # The loaded job may cover other shards, or publish when the recipe no longer says to.
        return dg.SkipReason("The recipe has changed these definitions. Reload the code location.")
    if is_busy(instance, pipeline):
        return dg.SkipReason(BUSY)
    context = prepare(pipeline.recipe, pipeline.options)
    require_valid_checks(context)  # fail the tick, rather than every run that it launches
    claim_store(context)
    status = read_status(context)
    if status.failure_reason:
        return dg.SkipReason(f"{printable(status.failure_reason)}, and nothing has changed since.")
    if stale := _first_stale(pipeline, status, pipeline.jobs[job]):
        return dg.RunRequest(tags=pipeline.all_shards() | {"pretok/stale": stale[:_TAG_LENGTH]})
    return dg.SkipReason("Everything is current.")


def _first_stale(pipeline: Pipeline, status: Status, assets: list[str]) -> str | None:
    if status.is_cleaned:  # cleaned stages are rebuilt only if a release needs them
        assets = assets[assets.index(DATASET) :]
    elif stage := status.state.first_missing():
        return f"{stage}, {name_shards(status.state.missing(stage))}"
    return next((asset for asset in assets if staleness(pipeline, status, asset)), None)
