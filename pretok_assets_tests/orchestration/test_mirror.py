"""Dagster shows what is stale and what is made, and loses no history over it."""

import asyncio
import time

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.loader import LoadingContextForTest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteRepositoryOrigin

from pretok_assets import Recipe
from pretok_assets.dataset.clean import clean
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent
from pretok_assets.orchestration import mirror
from pretok_assets.orchestration.activity import BUSY
from pretok_assets.store.lock import lock
from pretok_assets.tokenize import tokenized
from pretok_assets_tests.orchestration.location import (
    QUIET,
    Location,
    shown_check,
    shown_metadata,
    shown_shards,
    shown_version,
    stale_assets,
    write_corpus,
)
from pretok_assets_tests.toys import PLAIN_STAGES, quick_build, words, write_jsonl, write_recipe

ASSETS = ["raw_corpus", *PLAIN_STAGES, "dataset"]
EVERYTHING = [True, *[2] * len(PLAIN_STAGES), True]


def shown(instance):
    """Down the graph: whether an asset was ever made, or how many of its shards were."""
    corpus, dataset = (bool(shown_metadata(instance, name)) for name in ("raw_corpus", "dataset"))
    return [corpus, *(len(shown_shards(instance, stage)) for stage in PLAIN_STAGES), dataset]


def history(instance):
    records = (instance.fetch_materializations(dg.AssetKey(a), limit=99).records for a in ASSETS)
    return [record.storage_id for each in records for record in each]


@pytest.fixture
def location(built, instance):
    location = built()
    location.mirror()
    assert (shown(instance), stale_assets(instance, ASSETS)) == (EVERYTHING, [])
    return location


def test_what_a_run_reported_is_left_alone(built, instance):
    location = built()
    assert location.run().success
    check, before = shown_check(instance, "packed", "row_length"), history(instance)
    assert location.mirror() == "Everything is current."
    assert (shown_check(instance, "packed", "row_length"), history(instance)) == (check, before)


def test_a_changed_file_fails_the_check_of_its_shard_and_of_all_that_follows(location, instance):
    before = history(instance)
    write_jsonl(location.recipe.parent / "data/0.jsonl", words(5))
    assert location.mirror().startswith("Missing or stale: raw_corpus, sampled_subset")
    assert (stale_assets(instance, ASSETS), history(instance)) == (ASSETS, before)
    said = shown_check(instance, "tokenized", "up_to_date").description
    assert said.startswith(
        ("Missing or stale in shard 0. Press", "Missing or stale in shard 1. Press")
    )


def test_a_changed_recipe_makes_stale_what_read_it_until_it_is_changed_back(location, instance):
    def code_versions():
        return {asset: location.pipeline.reloaded().code_version(asset) for asset in ASSETS}

    before = code_versions()
    write_recipe(location.recipe.parent, pack={"length": 9})
    location.mirror()
    assert stale_assets(instance, ASSETS) == ASSETS[3:]
    assert [asset for asset in ASSETS if code_versions()[asset] != before[asset]] == ASSETS[3:]
    write_recipe(location.recipe.parent)
    location.mirror()
    assert stale_assets(instance, ASSETS) == []


def test_what_was_built_elsewhere_gets_its_new_data_version(location, instance):
    before = {asset: shown_version(instance, asset) for asset in ASSETS}
    quick_build(write_recipe(location.recipe.parent, pack={"length": 9}))
    location.mirror()
    assert [a for a in ASSETS if shown_version(instance, a) != before[a]] == ASSETS[4:]


def test_a_changed_threshold_makes_one_check_pending(location, instance):
    write_recipe(location.recipe.parent, checks={"min_median_tokens": 1000})
    location.mirror()
    checks = location.pipeline.graph.checks_of("tokenized", location.pipeline.recipe)
    found = {check.name: shown_check(instance, "tokenized", check.name) for check in checks}
    pending = {name: each.description for name, each in found.items() if each and not each.passed}
    assert pending == {
        "length_distribution": "This check has not run on all the data yet. "
        "Materialize `tokenized`, or run `pretok build`."
    }
    assert stale_assets(instance, ASSETS) == ["dataset"]


def test_a_release_keeps_its_address_after_an_edit_and_a_dataset_after_a_clean(
    built, instance, hub, monkeypatch, tmp_path
):
    hub.connect(monkeypatch, tmp_path)
    location = built(release={"repo": "ada/toy"})
    assert location.run(job="release").success
    clean(Recipe.load(location.recipe), RunOptions(), Silent(), everything=True)
    location.mirror()
    assert stale_assets(instance, [*ASSETS, "hub_release"]) == ASSETS[:-1]
    write_recipe(tmp_path, release={"repo": "ada/toy"}, seed=1)
    location.mirror()
    assert stale_assets(instance, ["dataset", "hub_release"]) == ["dataset", "hub_release"]
    assert shown_metadata(instance, "hub_release")["url"].value.endswith("ada/toy")
    assert shown(instance) == EVERYTHING


def test_someone_elses_asset_of_the_same_key_is_left_alone(built, instance):
    answers = [dg.MaterializeResult(metadata={"mine": 1})]

    @dg.asset
    def dataset() -> dg.MaterializeResult:
        return answers.pop()

    runs = [dg.materialize([dataset], QUIET, instance, raise_on_error=False) for _ in range(2)]
    assert [run.success for run in runs] == [True, False]
    built().mirror()
    assert "mine" in shown_metadata(instance, "dataset")
    assert shown_check(instance, "dataset", "up_to_date") is None


def test_the_dataset_names_the_check_that_blocks_it_and_no_other_shows_as_failed(built, instance):
    location = built()
    assert location.run().success
    ready = shown_check(instance, "dataset", "ready_to_train")
    assert (ready.passed, ready.description[:17]) == (True, "Ready to train on")

    def statuses(asset):
        names = (c.name for c in location.pipeline.graph.checks_of(asset, location.pipeline.recipe))
        keys = (dg.AssetCheckKey(dg.AssetKey(asset), name) for name in names)
        records = map(instance.get_latest_asset_check_evaluation_record, keys)
        context = LoadingContextForTest(instance)
        return {asyncio.run(record.resolve_status(context)).name for record in records}

    bad = location.recipe.parent / "data" / "bad.jsonl"
    write_jsonl(bad, words(3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            tokenized, "frame", lambda encoded, _: (encoded.ids.astype("u2"), encoded.lengths)
        )
        assert not location.run().success
    assert statuses("packed") == {"EXECUTION_FAILED"}
    request = location.mirror()
    blocked = shown_check(instance, "dataset", "ready_to_train")
    assert "the check `eos_per_document` of `tokenized` failed" in blocked.description
    assert blocked.severity == dg.AssetCheckSeverity.ERROR
    job = location.definitions.resolve_job_def("build")
    subset = job.get_subset(
        asset_selection=set(), asset_check_selection={*request.asset_check_keys}
    )
    assert subset.execute_in_process(QUIET, instance, tags=request.tags).success
    assert statuses("packed") == {"SKIPPED"}
    assert "Materialize" not in shown_check(instance, "dataset", "up_to_date").description
    assert location.mirror().startswith("Missing or stale")

    bad.unlink()
    assert location.run("raw_corpus").success
    location.mirror()
    assert shown_check(instance, "dataset", "ready_to_train").passed

    write_recipe(location.recipe.parent, checks={"max_lost_share": 0.5, "min_median_tokens": 99})
    assert location.run().success
    warned = shown_check(instance, "dataset", "ready_to_train")
    assert (warned.passed, warned.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert "`checks.max_lost_share` is 0.5" in warned.description
    assert "the median document" in warned.description


def test_what_a_failed_run_turned_red_returns_to_made(built, instance):
    location = built()
    data, partitions = location.recipe.parent / "data", location.pipeline.partitions

    def statuses():
        found = instance.get_status_by_partition(dg.AssetKey("packed"), ["0", "1"], partitions)
        return {status.name for status in found.values()}

    assert location.run().success
    version = shown_version(instance, "dataset")
    data.rename(data.with_name("away"))
    assert not location.run().success
    data.with_name("away").rename(data)
    failed_at = instance.get_run_records(limit=1)[0].end_time
    assert statuses() == {"FAILED"}
    location.mirror()
    assert statuses() == {"MATERIALIZED"}
    assert instance.get_latest_materialization_event(dg.AssetKey("dataset")).timestamp > failed_at
    assert shown_version(instance, "dataset") == version
    assert shown_check(instance, "packed", "row_length").passed
    before = history(instance)
    location.mirror()
    assert history(instance) == before


def test_nothing_is_reported_under_a_run(location, instance):
    write_recipe(location.recipe.parent, seed=1)
    with lock(location.pipeline.store, on_wait=pytest.fail):
        assert location.mirror() == BUSY
    assert stale_assets(instance, ASSETS) == []


def launch(location):
    """The first thing that a launch does. Its assets show as in progress from then on."""
    job = location.definitions.resolve_job_def("build")
    return location.instance.create_run_for_job(job, tags=location.pipeline.all_shards())


@pytest.mark.parametrize("moment", ["before the tick", "during the tick"])
def test_nothing_is_reported_while_a_run_is_launched(built, instance, monkeypatch, moment):
    location, launched = built(), []

    def launching(*arguments, report=mirror._report):
        launched.append(launched or launch(location))
        return report(*arguments)

    if moment == "before the tick":
        assert launch(location).status == dg.DagsterRunStatus.NOT_STARTED
    else:
        monkeypatch.setattr(mirror, "_report", launching)
    assert (location.mirror(), history(instance)) == (BUSY, [])


@pytest.mark.parametrize(("job", "is_busy"), [("build", True), ("someone_elses", False)])
def test_nothing_is_reported_during_a_backfill_of_the_job(built, instance, job, is_busy):
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("here"), "pretok")
    backfill = PartitionBackfill(
        backfill_id="backfill",
        status=BulkActionStatus.REQUESTED,
        partition_set_origin=repository.get_partition_set_origin(f"{job}_partition_set"),
        partition_names=["0", "1"],
        from_failure=False,
        tags={},
        backfill_timestamp=time.time(),
    )
    instance.add_backfill(backfill)
    assert (built().mirror() == BUSY) == is_busy


def test_a_result_that_dagster_has_forgotten_is_reported_again(location, instance):
    def is_shown():
        key = dg.AssetCheckKey(dg.AssetKey("packed"), "row_length")
        record = instance.get_latest_asset_check_evaluation_record(key)
        return asyncio.run(record.targets_latest_materialization(LoadingContextForTest(instance)))

    last = instance.get_latest_materialization_event(dg.AssetKey("packed")).asset_materialization
    assert is_shown()
    dg.materialize(
        [dg.asset(name="other")(lambda context: context.log_event(last))], QUIET, instance
    )
    assert not is_shown()
    time.sleep(1 - time.time() % 1)  # SQLite dates a result to the second
    location.mirror()
    assert is_shown()


def test_the_sensor_looks_seldom_at_a_remote_benchmark(tmp_path, instance):
    def seconds_with(path):
        recipe = write_recipe(tmp_path, decontaminate=[{"name": "quiz", "path": path}])
        sensor = Location(recipe, instance).definitions.resolve_sensor_def("mirror_store")
        return sensor.minimum_interval_seconds

    assert [seconds_with(path) for path in ("quiz.jsonl", "hf://datasets/a/quiz")] == [30, 600]


def test_a_new_gate_makes_the_release_stale(built, hub, monkeypatch, tmp_path, without_checks):
    hub.connect(monkeypatch, tmp_path)
    location = built(release={"repo": "ada/toy"})
    assert location.run(job="release").success
    write_recipe(tmp_path, release={"repo": "ada/toy", "gated": "manual"})
    assert location.mirror() == "Missing or stale: hub_release."


def test_empty_shards_do_not_turn_green_before_any_work_and_then_say_so(tmp_path, instance):
    location = Location(write_corpus(tmp_path, files=1, shards=4), instance)
    assert location.mirror() == "Nothing has been built yet."
    location.run("raw_corpus")
    location.mirror()
    assert shown(instance) == [True, *[0] * len(PLAIN_STAGES), False]
    location.run("sampled_subset")
    shards = [shown_metadata(instance, "sampled_subset", shard) for shard in range(4)]
    assert [each["reused"].value for each in shards if "reused" in each] == [False]
    assert [each["empty"].value for each in shards if "empty" in each] == [True] * 3
