"""A tick asks for a run exactly when there is work that could succeed."""

import os
import re
import time

import dagster as dg
import pytest

from pretok_assets.dataset.clean import clean
from pretok_assets.engine.pool import Silent
from pretok_assets.errors import RecipeError
from pretok_assets.orchestration import activity
from pretok_assets.orchestration.activity import BUSY, claim
from pretok_assets.store.lock import LOCK, lock
from pretok_assets_tests.orchestration.location import EVERY_ROW_OFFENDS, Location, units_made
from pretok_assets_tests.toys import manifest_of, quick_build, words, write_jsonl, write_recipe

NIGHTLY = {"cron": "0 3 * * *"}
CURRENT = "Everything is current."
RELEASE = {"repo": "ada/toy"}


@pytest.fixture
def instance(tmp_path_factory):
    """A schedule opens the instance anew, so it must be on disk."""
    with dg.DagsterInstance.local_temp(str(tmp_path_factory.mktemp("dagster"))) as instance:
        yield instance


@pytest.fixture
def location(built):
    location = built(schedule=NIGHTLY)
    assert location.tick() == CURRENT
    return location


@pytest.mark.parametrize(
    ("change", "read", "tokenized", "documents"),
    [
        pytest.param(lambda data: write_jsonl(data / "6.jsonl", words(5, 6)), 1, 1, 77, id="added"),
        pytest.param(
            lambda data: write_jsonl(data / "0.jsonl", words(5, 7)), 1, 1, 65, id="edited"
        ),
        pytest.param(lambda data: (data / "0.jsonl").unlink(), 0, 0, 60, id="removed"),
        pytest.param(lambda data: os.utime(data / "0.jsonl", (1, 1)), 1, 0, 72, id="touched"),
    ],
)
def test_a_tick_redoes_only_the_file_that_moved(location, change, read, tokenized, documents):
    before = {stage: units_made(location.store, stage) for stage in ("sampled_subset", "tokenized")}
    change(location.recipe.parent / "data")
    with dg.DagsterInstance.ephemeral() as quick:
        assert Location(location.recipe, quick).run(tags=location.tick().tags).success

    made = [len(units_made(location.store, stage) - old) for stage, old in before.items()]
    assert made == [read, tokenized]
    assert manifest_of(location.store / "dataset")["ledger"]["documents"]["read"] == documents
    assert location.tick() == CURRENT


def test_a_lost_file_is_backfilled(location):
    next((location.store / "dataset").rglob("train/*/*.parquet")).unlink()
    assert location.tick().tags["pretok/stale"] == "train_test_split, shard 0"


def test_a_failed_check_is_not_retried_until_something_changes(built):
    location = built(schedule=NIGHTLY, checks=EVERY_ROW_OFFENDS)
    assert location.tick().tags["pretok/stale"] == "dataset"
    assert not location.run("train_test_split").success
    assert location.tick().startswith("The check no_rows of train_test_split failed, and nothing")
    write_jsonl(location.recipe.parent / "data/6.jsonl", words(5))
    assert location.tick().tags["pretok/stale"].startswith("sampled_subset, shard")


def test_a_tick_skips_while_the_store_is_locked(location):
    with lock(location.pipeline.store, on_wait=pytest.fail):
        assert location.tick() == BUSY


def started_run(location, **tags):
    job = location.definitions.resolve_job_def("build")
    tags |= location.pipeline.all_shards()
    return location.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=tags)


def test_a_run_that_never_takes_the_lock_holds_up_ticks_only_for_a_while(location, monkeypatch):
    started_run(location)
    assert location.tick() == BUSY
    later = time.time() + 3600
    monkeypatch.setattr(activity.time, "time", lambda: later)
    assert location.tick() == CURRENT


def test_a_killed_run_is_marked_as_failed_and_a_live_one_is_not(location):
    run = started_run(location)
    location.instance.add_run_tags(run.run_id, {location.pipeline.store_tag: run.run_id})
    with lock(location.pipeline.store, on_wait=pytest.fail):
        location.tick()
    assert not location.instance.get_run_by_id(run.run_id).is_finished
    assert location.tick() == CURRENT
    assert location.instance.get_run_by_id(run.run_id).is_failure


@pytest.mark.slow
@pytest.mark.usefixtures("without_checks")
def test_on_s3_a_tick_frees_a_killed_runs_lease(tmp_path, instance, s3_prefix, monkeypatch):
    recipe = write_recipe(tmp_path, words(9), shards=1, schedule=NIGHTLY)
    location = Location(recipe, instance, s3_prefix)
    killed = started_run(location)
    instance.add_run_tags(killed.run_id, {location.pipeline.store_tag: killed.run_id})
    location.pipeline.store.write(LOCK, b"an owner that no longer beats")
    monkeypatch.setattr("pretok_assets.store.lease.HEARTBEAT_SECONDS", 0.5)
    with monkeypatch.context() as patch:
        patch.setattr("pretok_assets.store.lease.LEASE_SECONDS", 1)
        request = location.tick()
    assert instance.get_run_by_id(killed.run_id).is_failure
    with lock(location.pipeline.store, on_wait=pytest.fail):
        assert location.tick() == BUSY
    assert location.run(tags=request.tags).success
    assert (location.tick(), location.mirror()) == (CURRENT, CURRENT)


def test_a_run_that_inherits_a_killed_runs_tags_is_not_taken_for_it(location):
    killed = started_run(location)
    with claim(location.instance, location.pipeline, killed.run_id):
        again = started_run(location, **location.instance.get_run_by_id(killed.run_id).tags)
    assert location.tick() == BUSY
    assert not location.instance.get_run_by_id(again.run_id).is_finished


def test_a_tick_skips_after_everything_but_the_dataset_was_cleaned(location):
    clean(location.pipeline.recipe, location.pipeline.options, Silent(), everything=True)
    assert location.tick() == CURRENT
    write_jsonl(location.recipe.parent / "data/6.jsonl", words(5))
    assert location.tick().tags["pretok/stale"].startswith("sampled_subset")


@pytest.mark.parametrize(("name", "content"), [("bad.jsonl", "oops"), ("bad.jsonl.gz", "oops")])
def test_a_bad_source_file_is_not_tried_again_until_it_changes(location, name, content):
    (bad := location.recipe.parent / "data" / name).write_text(content)
    with dg.DagsterInstance.ephemeral() as quick:
        assert not Location(location.recipe, quick).run(tags=location.tick().tags).success
    assert re.fullmatch(rf"The last run failed \(web: {name}.*changed since\.", location.tick())
    bad.write_text(content * 2)
    assert location.tick().tags["pretok/stale"].startswith("sampled_subset")


def test_a_tick_notices_a_file_that_an_own_check_reads(built, tmp_path):
    banned = write_jsonl(tmp_path / "banned.jsonl", ["z z z"])
    query = f"FROM sampled_subset SEMI JOIN '{banned}' USING (text)"
    location = built(schedule=NIGHTLY, checks={"sql": [{"name": "banned", "query": query}]})
    quick_build(location.recipe)
    assert location.tick() == CURRENT
    write_jsonl(banned, ["y y y y"])
    assert location.tick().tags["pretok/stale"] == "dataset"


def test_only_schedule_release_publishes(built):
    quiet = built(schedule=NIGHTLY, release=RELEASE)
    quick_build(quiet.recipe)
    assert quiet.tick() == CURRENT
    assert quiet.definitions.resolve_schedule_def("backfill").job_name == "build"


def test_switching_release_off_holds_before_the_location_is_reloaded(built):
    location = built(schedule=NIGHTLY | {"release": True}, release=RELEASE)
    quick_build(location.recipe)
    assert location.tick().tags["pretok/stale"] == "hub_release"
    write_recipe(location.recipe.parent, schedule=NIGHTLY, release=RELEASE)
    assert location.tick().endswith("Reload the code location.")


def test_a_tick_explains_a_source_that_has_gone(location):
    (location.recipe.parent / "data").rename(location.recipe.parent / "moved")
    with pytest.raises(dg.Failure, match="cannot use data: there is no such file or folder"):
        location.tick()


def test_a_wrong_cron_line_is_a_recipe_error(built):
    with pytest.raises(RecipeError, match=r"schedule\.cron: 'nightly' is not a cron line"):
        built(schedule={"cron": "nightly"})
