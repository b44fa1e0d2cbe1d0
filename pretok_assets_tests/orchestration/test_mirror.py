"""Dagster shows a shard as made exactly while the store holds it and it is current."""

import pytest

from pretok_assets.orchestration.activity import BUSY
from pretok_assets.stages.survey import SHARDED
from pretok_assets.store.lock import lock
from pretok_assets_tests.orchestration.location import (
    Location,
    shown_check,
    shown_metadata,
    shown_shards,
    write_corpus,
)
from pretok_assets_tests.toys import words, write_jsonl, write_recipe

EVERYTHING = [True, 2, 2, 2, 2, 2, True]


def shown(instance):
    """Down the graph: whether an asset is green, or how many of its shards are."""
    corpus, dataset = (bool(shown_metadata(instance, name)) for name in ("raw_corpus", "dataset"))
    return [corpus, *(len(shown_shards(instance, stage)) for stage in SHARDED), dataset]


@pytest.fixture
def location(built, instance):
    location = built()
    location.mirror()
    assert shown(instance) == EVERYTHING
    return location


def test_what_a_run_reported_is_left_alone(built, instance):
    location = built()
    assert location.run().success
    check = shown_check(instance, "packed", "row_length")
    assert location.mirror() == "Nothing shown is stale."
    assert shown_check(instance, "packed", "row_length") == check
    assert "reused" in shown_metadata(instance, "packed", 0)


def test_a_changed_file_retires_its_shard_and_all_that_follows(location, instance):
    write_jsonl(location.recipe.parent / "data/0.jsonl", words(5))
    assert location.mirror().startswith("Retired what was stale in raw_corpus, sampled_subset")
    assert shown(instance) == [False, 1, 1, 0, 0, 0, False]
    assert not shown_check(instance, "tokenized", "eos_per_document").passed
    assert shown_check(instance, "packed", "row_length") is None
    assert location.mirror() == "Nothing shown is stale."


def test_a_changed_recipe_retires_what_read_it_until_it_is_changed_back(location, instance):
    write_recipe(location.recipe.parent, pack={"length": 9})
    location.mirror()
    assert shown(instance) == [True, 2, 2, 0, 0, 0, False]
    write_recipe(location.recipe.parent)
    location.mirror()
    assert shown(instance) == EVERYTHING
    assert shown_check(instance, "packed", "row_length").passed


def test_a_changed_threshold_retires_verdicts_and_no_shard(location, instance):
    assert shown_check(instance, "tokenized", "length_distribution").passed
    write_recipe(location.recipe.parent, checks={"min_median_tokens": 1000})
    location.mirror()
    assert shown(instance) == [True, 2, 2, 2, 2, 2, False]
    assert not shown_check(instance, "tokenized", "length_distribution").passed


def test_nothing_is_retired_under_a_run(location, instance):
    write_recipe(location.recipe.parent, seed=1)
    with lock(location.pipeline.store, on_wait=pytest.fail):
        assert location.mirror() == BUSY
    assert shown(instance) == EVERYTHING


def test_empty_shards_do_not_turn_green_before_any_work(tmp_path, instance):
    location = Location(write_corpus(tmp_path, files=1, shards=4), instance)
    assert location.mirror() == "Nothing has been built yet."
    location.run("raw_corpus")
    location.mirror()
    assert shown(instance) == [True, 0, 0, 0, 0, 0, False]
