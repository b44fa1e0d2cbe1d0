"""Gather a pipeline's assets, jobs, schedule and sensor into Dagster definitions."""

import os
from pathlib import Path
from typing import Any

import dagster as dg

from pretok_assets.errors import RecipeError
from pretok_assets.orchestration.assets import asset_names, define_assets
from pretok_assets.orchestration.automation import define_schedule, define_sensor
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.orchestration.resource import session_resource
from pretok_assets.recipe import Recipe
from pretok_assets.stages.session import Placement, Session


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
    placement = Placement(out, workers, cluster)
    if isinstance(recipe, Recipe):
        return define(Pipeline(recipe, placement, prefixed=True))
    path = Path(recipe).absolute()
    return define(Pipeline(Recipe.load(path), placement, prefixed=True, path=path))


def define(pipeline: Pipeline, session: Session | None = None) -> dg.Definitions:
    """Runs use `session` if one is open already, and otherwise open their own."""
    names, schedule = asset_names(pipeline), pipeline.recipe.schedule
    jobs = {"build": _job(pipeline, "build", [name for name in names if name != "hub_release"])}
    if pipeline.recipe.release:
        jobs["release"] = _job(pipeline, "release", names)
    schedules = []
    if schedule:
        job = jobs["release" if schedule.release else "build"]
        try:
            schedules.append(define_schedule(pipeline, schedule.cron, job))
        except dg.DagsterInvalidDefinitionError:
            raise RecipeError(
                f"schedule.cron: {schedule.cron!r} is not a cron line of five fields, "
                "such as '0 3 * * *'."
            ) from None
    return dg.Definitions(
        assets=define_assets(pipeline),
        jobs=jobs.values(),
        schedules=schedules,
        sensors=[define_sensor(pipeline)],
        resources={pipeline.resource_key: session_resource(pipeline, session)},
        # In a shared location, the choice of executor belongs to its owners.
        executor=None if pipeline.prefixed else dg.in_process_executor,
    )


def _job(pipeline: Pipeline, name: str, assets: list[str]) -> Any:
    return dg.define_asset_job(
        pipeline.name(name),
        selection=[pipeline.key(asset) for asset in assets],
        description=f"Makes whatever is missing or stale, up to {assets[-1]}.",
        executor_def=dg.in_process_executor,
    )
