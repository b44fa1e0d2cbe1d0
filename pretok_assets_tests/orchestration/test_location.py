"""Recipes sit in a team's own code location, beside each other and the team's assets."""

import runpy

import dagster as dg
import pytest

from pretok_assets import PretokError, Recipe, build_definitions
from pretok_assets_tests.orchestration.location import QUIET, shard_range, write_corpus
from pretok_assets_tests.toys import contents_of


class Untouchable(dg.IOManager):
    def handle_output(self, context, obj):
        raise AssertionError(f"{context.asset_key} went to the team's own storage")

    def load_input(self, context):
        raise AssertionError(f"{context.asset_key} was sought in the team's own storage")


def test_two_recipes_share_a_location_and_a_run(tmp_path, instance, built_once):
    nightly = {"cron": "0 3 * * *"}
    toy = write_corpus(tmp_path / "a", schedule=nightly)
    other = write_corpus(tmp_path / "b", name="2nd.toy-v1", seed=1, schedule=nightly)

    @dg.asset(deps=[["toy", "dataset"]])
    def model() -> None:
        assert (tmp_path / "out/dataset/manifest.json").exists()

    merged = dg.Definitions.merge(
        build_definitions(toy, tmp_path / "out", workers=1),
        build_definitions(Recipe.load(other), workers=1),
        dg.Definitions(assets=[model], resources={"io_manager": Untouchable()}),
    )
    dg.Definitions.validate_loadable(merged)
    assert {s.name for s in merged.schedules} == {"toy_backfill", "2nd_toy_v1_backfill"}

    everything = merged.resolve_implicit_global_asset_job_def()
    assert everything.execute_in_process(QUIET, instance, tags=shard_range(0, 1)).success
    expected = contents_of(built_once / "builds/toy/dataset")
    assert contents_of(tmp_path / "out/dataset") == expected
    assert contents_of(tmp_path / "b/builds/2nd.toy-v1/dataset").keys() != expected.keys()
    assert instance.get_materialized_partitions(dg.AssetKey(["2nd_toy_v1", "packed"])) == {"0", "1"}


@pytest.mark.parametrize("name", ["config", "class", "_hidden", "données"])
def test_any_recipe_name_loads_beside_other_shard_counts(tmp_path, name):
    merged = dg.Definitions.merge(
        build_definitions(write_corpus(tmp_path / "a", files=0, name=name, shards=3)),
        build_definitions(write_corpus(tmp_path / "b", files=0, release={"repo": "ada/toy"})),
    )
    dg.Definitions.validate_loadable(merged)
    assert len(merged.resolve_all_asset_keys()) == 8 + 9


def test_with_no_recipe_named_the_demo_loads():
    definitions = runpy.run_module("pretok_assets.definitions")["defs"]
    assert {spec.group_name for spec in definitions.resolve_all_asset_specs()} == {"demo"}


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("PRETOK_WORKERS", "many")
    with pytest.raises(PretokError, match="PRETOK_WORKERS: should be a whole number"):
        runpy.run_module("pretok_assets.definitions")
