"""Whichever way a run is launched, it gives the same bytes and meets the same guards."""

import os
import re

import dagster as dg
import pytest

from pretok_assets.orchestration.plots import bar_chart, sparkline, table
from pretok_assets.read.pieces import shard_of
from pretok_assets_tests.orchestration.location import (
    EVERY_ROW_OFFENDS,
    QUIET,
    Location,
    cells,
    shard_range,
    shown_check,
    shown_metadata,
    shown_shards,
    shown_version,
    write_corpus,
)
from pretok_assets_tests.toys import PLAIN_STAGES, contents_of, manifest_of, write_jsonl


def test_shard_by_shard_gives_the_bytes_of_one_build(tmp_path, instance, built_once):
    location = Location(write_corpus(tmp_path), instance)
    assert "raw_corpus is missing or stale" in location.failure("sampled_subset")
    assert location.run("raw_corpus", "sampled_subset", "tokenized", tags=shard_range(1, 1)).success
    assert "sampled_subset is missing or stale in shard 0" in location.failure("tokenized")
    assert "missing or stale in shard 0" in location.failure("packed", tags=shard_range(1, 1))
    assert location.run("sampled_subset", "tokenized", tags=shard_range(0, 0)).success
    assert location.run(*PLAIN_STAGES[2:], "dataset").success

    assert contents_of(location.store / "dataset") == contents_of(built_once / "builds/toy/dataset")
    assert [shown_shards(instance, stage) for stage in PLAIN_STAGES] == [[0, 1]] * 6


def test_a_run_that_names_no_shard_says_how_to(built):
    assert "--partition-range 0...1" in built().failure("tokenized", tags={})


def test_one_good_shard_cannot_turn_a_check_green(tmp_path, instance):
    source = {"name": "web", "path": "data", "on_bad_record": "skip"}
    recipe = write_corpus(tmp_path, sources=[source], checks={"max_skipped_share": 0})
    with (tmp_path / "data/0.jsonl").open("a") as file:
        file.write("not JSON\n")
    location = Location(recipe, instance)
    location.run("raw_corpus")
    (bad,) = (
        shard_of(piece, 2)
        for piece in location.status().state.corpus.pieces
        if piece.files[0].name.endswith("0.jsonl")
    )
    good = 1 - bad

    def verdict_after(shard):
        location.run("sampled_subset", tags=shard_range(shard, shard))
        check = shown_check(instance, "sampled_subset", "skipped_records")
        return check.passed, check.severity, re.findall(r"shard (\d)", check.description)[0]

    assert location.run("sampled_subset", tags=shard_range(good, good)).success
    assert not hasattr(shown_check(instance, "sampled_subset", "skipped_records"), "passed")
    assert verdict_after(bad) == (False, dg.AssetCheckSeverity.ERROR, str(bad))
    assert verdict_after(good) == (False, dg.AssetCheckSeverity.ERROR, str(bad))
    shown = shown_check(instance, "sampled_subset", "skipped_records").metadata
    assert "0.jsonl, line 13" in str(cells(shown["offending rows"]))
    assert "skipped_records failed" in location.failure("tokenized", tags=shard_range(good, good))


def test_a_failed_check_stops_a_release_that_is_run_alone(built, hub, monkeypatch, tmp_path):
    hub.connect(monkeypatch, tmp_path)
    location = built(release={"repo": "ada/toy"}, checks=EVERY_ROW_OFFENDS)
    assert "no_rows failed" in location.failure("hub_release", job="release")
    assert not hub.repos


def test_the_same_content_has_the_same_data_version_and_says_where_it_is(built, instance):
    location, versions = built(), []
    for _ in range(2):
        assert location.run().success
        versions.append([shown_version(instance, asset) for asset in (*PLAIN_STAGES, "dataset")])
        os.utime(location.recipe.parent / "data/0.jsonl")
    assert versions[0] == versions[1]
    shown, folder = shown_metadata(instance, "dataset"), location.store / "dataset"
    assert shown["path"].value == str(folder)
    assert shown["report"].value == str(next(folder.rglob("report.html")))
    assert f'load_dataset("{folder}")' in shown["load it with"].value


@pytest.mark.parametrize("asset", ["sampled_subset", "packed", "dataset"])
def test_a_file_that_was_added_before_a_run_is_never_left_out(built, asset):
    location = built()
    write_jsonl(location.recipe.parent / "data/new.jsonl", ["a b"])
    assert "new.jsonl was added after raw_corpus listed the sources" in location.failure(asset)


def test_a_check_can_be_run_alone_and_one_that_does_not_apply_is_skipped(built, instance):
    location = built(checks={"min_median_tokens": 1000})
    names = ("length_distribution", "auto_tokenizer_agrees")
    keys = [dg.AssetCheckKey(dg.AssetKey("tokenized"), name) for name in names]
    keys.append(dg.AssetCheckKey(dg.AssetKey("dataset"), "up_to_date"))
    job = dg.define_asset_job("checks", dg.AssetSelection.checks(*keys))
    resolved = dg.Definitions.merge(
        location.definitions, dg.Definitions(jobs=[job])
    ).resolve_job_def("checks")
    result = resolved.execute_in_process(QUIET, instance, tags=shard_range(0, 1))
    found = {each.check_name: each.passed for each in result.get_asset_check_evaluations()}
    assert found == {"length_distribution": False, "up_to_date": False}
    assert result.get_asset_materialization_events() == []


def test_counts_and_plots_add_up_to_the_dataset(built, instance):
    location = built()
    assert location.run("tokenized", "train_test_split", "dataset").success
    rows = manifest_of(location.store / "dataset")["splits"]["train"]["rows"]

    def counted(chart):
        return sum(int(count) for _, count, _ in cells(chart))

    def shards(stage):
        return [shown_metadata(instance, stage, shard) for shard in (0, 1)]

    assert sum(s["dagster/partition_row_count"].value for s in shards("train_test_split")) == rows
    for shard in shards("tokenized"):
        assert shard["reused"].value
        assert 0 < counted(shard["lengths in web"]) == shard["dagster/partition_row_count"].value
    dataset = shown_metadata(instance, "dataset")
    lengths = shown_check(instance, "tokenized", "length_distribution").metadata["lengths in web"]
    assert counted(lengths) == counted(dataset["lengths in web"]) == 6 * 12
    assert counted(dataset["EOS per row"]) == dataset["dagster/row_count"].value == rows


def test_bars_are_to_scale_and_only_zero_has_none():
    chart = bar_chart(["tokens", "n"], (("a", 1_000_000), ("b", 500_000), ("c", 1), ("d", 0)))
    assert [bar for *_, bar in cells(chart)] == ["█" * 24, "█" * 12, "▌", ""]
    assert sparkline([0, 0.2, 0.7]) == "▁▃█"


def test_a_cell_spells_out_control_characters():
    assert cells(table(["id", "n"], [("\x1b[2J\u202e", 1234)])) == [["\\x1b[2J\\u202e", "1,234"]]
