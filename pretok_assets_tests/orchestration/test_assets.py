"""Whichever way a run is launched, it gives the same bytes and meets the same guards."""

import dagster as dg

from pretok_assets.orchestration.plots import bar_chart, sparkline, table
from pretok_assets.stages.survey import SHARDED
from pretok_assets_tests.orchestration.location import (
    EVERY_ROW_OFFENDS,
    Location,
    cells,
    shard_range,
    shown_check,
    shown_metadata,
    shown_shards,
    write_corpus,
)
from pretok_assets_tests.toys import contents_of, manifest_of


def test_shard_by_shard_gives_the_bytes_of_one_build(tmp_path, instance, built_once):
    location = Location(write_corpus(tmp_path), instance)
    assert "raw_corpus is missing or stale" in location.failure("sampled_subset")
    assert location.run("raw_corpus", "sampled_subset", "tokenized", tags=shard_range(1, 1)).success
    assert "sampled_subset is missing or stale in shard 0" in location.failure("tokenized")
    assert "missing or stale in shard 0" in location.failure("packed", tags=shard_range(1, 1))
    assert location.run("sampled_subset", "tokenized", tags=shard_range(0, 0)).success
    assert location.run("packed", "shuffled_shards", "train_test_split", "dataset").success

    assert contents_of(location.store / "dataset") == contents_of(built_once / "builds/toy/dataset")
    assert [shown_shards(instance, stage) for stage in SHARDED] == [[0, 1]] * 5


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
        piece.shard(2)
        for piece in location.status().survey.corpus.pieces
        if piece.files[0].name.endswith("0.jsonl")
    )
    good = 1 - bad

    def verdict_after(shard):
        location.run("sampled_subset", tags=shard_range(shard, shard))
        check = shown_check(instance, "sampled_subset", "skipped_records")
        return check.passed, check.severity, check.description.rpartition(" shard ")[2]

    assert verdict_after(good) == (False, dg.AssetCheckSeverity.WARN, str(bad))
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
    chart = bar_chart("tokens", "documents", (("a", 1_000_000), ("b", 500_000), ("c", 1), ("d", 0)))
    assert [bar for *_, bar in cells(chart)] == ["█" * 24, "█" * 12, "▌", ""]
    assert sparkline([0, 0.2, 0.7]) == "▁▃█"


def test_a_cell_spells_out_control_characters():
    assert cells(table(["id", "n"], [("\x1b[2J\u202e", 1234)])) == [["\\x1b[2J\\u202e", "1,234"]]
