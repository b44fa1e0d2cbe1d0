"""One recipe and its store, under the names that it has in a code location."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import dagster as dg

from pretok_assets.engine.check import UP_TO_DATE
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.stage import Graph
from pretok_assets.graph import graph_of
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.public import public_recipe
from pretok_assets.store.files import Store
from pretok_assets.store.records import fingerprint
from pretok_assets.tokenizer.resolve import Vocabulary

DATASET, RELEASE = "dataset", "hub_release"
READY = "ready_to_train"
_RANGE_START = "dagster/asset_partition_range_start"
_RANGE_END = "dagster/asset_partition_range_end"


@dataclass(frozen=True)
class Pipeline:
    recipe: Recipe
    options: RunOptions
    prefixed: bool = False
    """Whether names start with the recipe's, so that several can share a code location."""
    path: Path | None = None
    """The recipe's file, if it has one."""

    @property
    def group(self) -> str:
        return re.sub(r"[^A-Za-z0-9_]", "_", self.recipe.name)

    @property
    def resource_key(self) -> str:
        return f"pretok_{self.group}"

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.recipe)

    @cached_property
    def partitions(self) -> dg.StaticPartitionsDefinition:
        return dg.StaticPartitionsDefinition([str(shard) for shard in range(self.recipe.shards)])

    @property
    def store(self) -> Store:
        return self.options.store(self.recipe)

    @property
    def store_tag(self) -> str:
        """The tag that marks a run as this store's. A run may cover several stores."""
        return f"pretok/store-{fingerprint(self.store.url)[:12]}"

    @property
    def jobs(self) -> dict[str, list[str]]:
        """The assets of each job, in order."""
        build = [self.graph.root.name, *self.graph.stages, DATASET]
        release = {"release": [*build, RELEASE]} if self.recipe.release else {}
        return {"build": build, **release}

    @property
    def assets(self) -> list[str]:
        return max(self.jobs.values(), key=len)

    @property
    def keys(self) -> list[dg.AssetKey]:
        return [self.key(asset) for asset in self.assets]

    @property
    def outline(self) -> object:
        """What a code location fixes when it loads. A run rereads the rest of the recipe."""
        checks = [(n, blocks) for a in self.assets for n, (_, blocks) in self.checks_of(a).items()]
        return self.recipe.name, self.recipe.shards, self.recipe.schedule, self.assets, checks

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.group, asset] if self.prefixed else [asset])

    def checks_of(self, asset: str) -> dict[str, tuple[str, bool]]:
        """Each check's description and whether it blocks, by name."""
        checks = {UP_TO_DATE: ("The asset is up to date with the recipe and the sources.", False)}
        if asset == DATASET:
            checks[READY] = "The dataset is sealed, and its report has no warning.", False
        own = self.graph.checks_of(asset, self.recipe) if asset in self.graph.stages else []
        return checks | {check.name: (check.description, check.blocking) for check in own}

    def parents(self, asset: str) -> list[str]:
        if asset == DATASET:
            read = {name for stage in self.graph for name in stage.inputs}
            return [name for name in self.graph.stages if name not in read]
        stage = self.graph.stages.get(asset)
        return list(stage.inputs) if stage else [DATASET] * (asset == RELEASE)

    def code_version(self, asset: str) -> str:
        """A hash of an asset's settings. When it changes, Dagster shows the asset as unsynced."""
        recipe = self.recipe
        settings: object
        if stage := self.graph.stages.get(asset):
            # Identify the tokenizer by its settings, so that loading never waits for a download.
            named = Vocabulary(fingerprint(recipe.tokenize), 0, None, None, None)
            settings = stage.version, stage.settings(recipe, named)
        elif asset == self.graph.root.name:
            settings = self.graph.root.settings(recipe)
        else:
            settings = public_recipe(recipe), recipe.release
        return fingerprint(settings)[:12]

    def what_to_press(self, job: str = "build") -> str:
        button = f"Press Materialize all in the job {self.name(job)} and choose All"
        return f"{button}, or run `pretok {job}`."

    def name(self, name: str) -> str:
        return f"{self.group}_{name}" if self.prefixed else name

    def all_shards(self, first: int = 0) -> dict[str, str]:
        """The tags that make one run cover every partition from this one on."""
        return {_RANGE_START: str(first), _RANGE_END: str(self.recipe.shards - 1)}

    def reloaded(self) -> "Pipeline":
        """Reload the recipe from its file, which may have been edited since the location loaded."""
        return replace(self, recipe=Recipe.load(self.path)) if self.path else self
