"""`shuffled_shards` stores only an order. Its view and the files get the tokens from `packed`."""

from collections import Counter
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from pretok_assets.store import exchange
from pretok_assets_tests.toys import (
    ROOMY,
    TINY,
    Watcher,
    checks_left_out,
    contents_of,
    files_of,
    manifest_of,
    quick_build,
    rows_of,
    session_on,
    sql,
    words,
    write_recipe,
)


@pytest.fixture(autouse=True)
def unchecked():
    with checks_left_out():
        yield


def test_the_stage_stores_no_tokens(tmp_path):
    folder = quick_build(write_recipe(tmp_path, words(60))).parent / "stages/shuffled_shards"
    assert {path.suffix for path in folder.iterdir()} == {".json", ".parquet"}
    for path in folder.glob("*.parquet"):
        assert "tokens" not in pq.read_schema(path).names


@pytest.mark.parametrize("sizes", [TINY, ROOMY])
def test_the_view_has_the_published_rows_in_order_however_often_it_is_scanned(tmp_path, sizes):
    recipe = write_recipe(tmp_path, words(80))
    rows = rows_of(quick_build(recipe, sizes=sizes))
    once = "SELECT input_ids FROM shuffled_shards"
    assert [ids for (ids,) in sql(recipe, once, sizes=sizes)] == rows
    twice = sql(recipe, f"{once} UNION ALL {once}", sizes=sizes)
    assert sorted(ids for (ids,) in twice) == sorted(rows * 2)


def test_more_files_cost_no_more_reads_of_the_runs(tmp_path, monkeypatch):
    reads, read_range = Counter(), exchange.read_range

    def counted(store, run, *arguments):
        reads[files] += "stages/packed" in run.data.path
        return read_range(store, run, *arguments)

    monkeypatch.setattr(exchange, "read_range", counted)
    for files in (2, 40):
        recipe = write_recipe(tmp_path / str(files), words(80), output={"files": files})
        built = quick_build(recipe, sizes=ROOMY)
        assert len(manifest_of(built)["splits"]["train"]["files"]) == files
    assert reads[2] == reads[40] > 0


def test_a_lost_file_is_made_again_without_those_that_shared_its_task(tmp_path):
    recipe = write_recipe(tmp_path, words(80), output={"files": 12})
    built = quick_build(recipe, sizes=ROOMY)
    before, files = contents_of(built / "data"), files_of(built)
    for lost in (files[1], files[3], files[4]):
        lost.unlink()
    with session_on(recipe, sizes=ROOMY, watcher=(watcher := Watcher())) as session:
        assert session.make("train_test_split", range(2)).total() == 3
    assert watcher.tasks["train_test_split"] == 2
    assert contents_of(built / "data") == before


def test_the_files_do_not_depend_on_how_buckets_are_grouped(tmp_path):
    recipe = write_recipe(tmp_path, words(120), output={"files": 7}, split={"test_fraction": 0.2})
    built = [
        quick_build(recipe, tmp_path / str(size), sizes=replace(ROOMY, min_read_bytes=size))
        for size in (1, 30, 10**6)
    ]
    first, *others = (contents_of(folder / "data") for folder in built)
    assert first == others[0] == others[1]
