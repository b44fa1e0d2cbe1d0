"""What `workspace.yaml` loads: the recipe in `PRETOK_RECIPE`, or else the demo."""

import os
from pathlib import Path

import dagster as dg

from pretok_assets.engine.context import RunOptions
from pretok_assets.errors import RecipeError
from pretok_assets.orchestration.location import define
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.recipe import Recipe
from pretok_assets.recipes import DEMO_STORE, write_demo


def _from_environment() -> dg.Definitions:
    named, workers = os.environ.get("PRETOK_RECIPE"), os.environ.get("PRETOK_WORKERS")
    if workers and not workers.isdecimal():
        raise RecipeError(f"PRETOK_WORKERS: should be a whole number, but is {workers!r}.")
    path = Path(named).absolute() if named else write_demo()
    options = RunOptions(
        out=os.environ.get("PRETOK_OUT") or (None if named else DEMO_STORE),
        workers=int(workers) if workers else None,
        cluster=os.environ.get("PRETOK_CLUSTER"),
    )
    return define(Pipeline(Recipe.load(path), options, path=path))


defs = _from_environment()
