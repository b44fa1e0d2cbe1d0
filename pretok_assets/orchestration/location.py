"""Gather a pipeline's assets, jobs, schedule and sensor into Dagster definitions."""

import os
from pathlib import Path
from typing import Any

import dagster as dg

from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.session import Session
from pretok_assets.orchestration.assets import define_assets
from pretok_assets.orchestration.mirror import define_sensor
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.orchestration.resource import session_resource
from pretok_assets.orchestration.schedule import define_schedule
from pretok_assets.recipe import Recipe


def build_definitions(
    recipe: Recipe | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> dg.Definitions:
    """A recipe's assets, checks, jobs and schedule, for a code location of your own.

    Asset keys start with the recipe's name, so `Definitions.merge` can join several recipes.
    """
    options = RunOptions(out, workers, cluster)
    if isinstance(recipe, Recipe):
        return define(Pipeline(recipe, options, prefixed=True))
    path = Path(recipe).absolute()
    return define(Pipeline(Recipe.load(path), options, prefixed=True, path=path))


def define(pipeline: Pipeline, opened: Session | None = None) -> dg.Definitions:
    """A command passes the session that it has `opened`. Any other run opens its own."""
    jobs = {name: _job(pipeline, name, assets) for name, assets in pipeline.jobs.items()}
    schedule = pipeline.recipe.schedule
    return dg.Definitions(
        assets=define_assets(pipeline, is_command_run=opened is not None),
        jobs=jobs.values(),
        schedules=[define_schedule(pipeline, schedule, jobs)] if schedule else [],
        sensors=[define_sensor(pipeline)],
        resources={pipeline.resource_key: session_resource(pipeline, opened)},
        # In a shared code location, its owners choose the executor.
        executor=None if pipeline.prefixed else dg.in_process_executor,
    )


def _job(pipeline: Pipeline, name: str, assets: list[str]) -> Any:
    return dg.define_asset_job(
        pipeline.name(name),
        selection=[pipeline.key(asset) for asset in assets],
        description=f"Makes whatever is missing or stale, up to {assets[-1]}. When asked for "
        "partitions, choose All: the later stages read every shard.",
        executor_def=dg.in_process_executor,
    )
