"""One recipe and its store, under the names that it has in a code location."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import dagster as dg

from pretok_assets.quality.checks import checks_of
from pretok_assets.recipe import Recipe
from pretok_assets.stages.session import Placement
from pretok_assets.stages.survey import SHARDED
from pretok_assets.store.files import Store
from pretok_assets.store.records import fingerprint

_RANGE_START = "dagster/asset_partition_range_start"
_RANGE_END = "dagster/asset_partition_range_end"


@dataclass(frozen=True)
class Pipeline:
    recipe: Recipe
    placement: Placement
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
    def partitions(self) -> dg.StaticPartitionsDefinition:
        return dg.StaticPartitionsDefinition([str(shard) for shard in range(self.recipe.shards)])

    @property
    def store(self) -> Store:
        return self.placement.store(self.recipe)

    @property
    def store_tag(self) -> str:
        """One tag for each store, since a run may cover several recipes."""
        return f"pretok/store-{fingerprint(self.store.url)[:12]}"

    @property
    def jobs(self) -> dict[str, list[str]]:
        """The assets of each job, in order."""
        build = ["raw_corpus", *SHARDED, "dataset"]
        release = {"release": [*build, "hub_release"]} if self.recipe.release else {}
        return {"build": build, **release}

    @property
    def assets(self) -> list[str]:
        return max(self.jobs.values(), key=len)

    @property
    def keys(self) -> list[dg.AssetKey]:
        return [self.key(asset) for asset in self.assets]

    @property
    def outline(self) -> object:
        """What a code location fixes when it loads. A run reads the rest afresh."""
        checks = [(c.name, c.blocking) for stage in SHARDED for c in checks_of(self.recipe, stage)]
        return self.recipe.name, self.recipe.shards, self.recipe.schedule, self.assets, checks

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.group, asset] if self.prefixed else [asset])

    def name(self, name: str) -> str:
        return f"{self.group}_{name}" if self.prefixed else name

    def all_shards(self) -> dict[str, str]:
        """The tags that make one run cover every partition."""
        return {_RANGE_START: "0", _RANGE_END: str(self.recipe.shards - 1)}

    def reloaded(self) -> "Pipeline":
        """With the recipe as its file has it now: a code location outlives edits to it."""
        return replace(self, recipe=Recipe.load(self.path)) if self.path else self
