"""Work that is begun early is done once, and reported as if it had not been."""

import os
from contextlib import nullcontext
from functools import partial

import pytest

from pretok_assets import PretokError, build, sources
from pretok_assets.stages.pool import Silent, open_pool
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import SHARDED
from pretok_assets.store.sizes import Sizes
from pretok_assets_tests.toys import (
    Watcher,
    run_stages,
    session_on,
    wait_for,
    words,
    write_jsonl,
    write_recipe,
)


def test_a_begun_task_runs_unasked_and_only_once(tmp_path):
    with open_pool(2, None, Silent()) as pool:
        begun = pool.begin([partial(os.mkdir, tmp_path / "once"), partial(abs, -1)])
        wait_for((tmp_path / "once").exists)
        assert pool.run("both", [*begun, partial(abs, -2)]) == [None, 1, 2]


def test_a_worker_that_died_before_it_was_asked_is_explained():
    with open_pool(2, None, Silent()) as pool:
        (doomed,) = pool.begin([partial(os._exit, 1)])
        wait_for(doomed.done)
        for tasks in ([doomed], [int]):
            with pytest.raises(PretokError, match="A worker process died"):
                pool.run("late", tasks)


def test_a_stage_that_finished_early_still_counts_as_work(tmp_path):
    recipe, watcher = write_recipe(tmp_path, words(20), shards=1), Watcher()
    with session_on(recipe, workers=2, watcher=watcher) as session:
        session.pin_corpus()
        session.begin("sampled_subset")
        wait_for(lambda: session.survey.forget() or not session.survey.missing("sampled_subset"))
        assert session.make("sampled_subset", [0]) == {0}
    assert watcher.stage_tasks == {"sampled_subset": 1}


@pytest.mark.parametrize(("bad_line", "stages"), [("", SHARDED), ("not JSON\n", SHARDED[:1])])
def test_a_build_runs_ahead_only_of_checks_that_passed(tmp_path, monkeypatch, bad_line, stages):
    source = {"name": "web", "path": "data", "on_bad_record": "skip"}
    recipe = write_recipe(tmp_path, words(50), sources=[source], checks={"max_skipped_share": 0})
    with (tmp_path / "data/part.jsonl").open("a") as file:
        file.write(bad_line)
    begun, begin = [], Session.begin
    monkeypatch.setattr(Session, "begin", lambda self, s: begun.append(s) or begin(self, s))
    with pytest.raises(PretokError, match="skipped_records") if bad_line else nullcontext():
        build(recipe, workers=1)
    assert tuple(begun) == stages


def test_the_largest_file_is_read_first(tmp_path, monkeypatch):
    for name, count in (("a", 5), ("b", 50), ("c", 20), ("d", 10)):
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", words(count))
    names, read = [], sources.read
    monkeypatch.setattr(sources, "read", lambda f, *rest: names.append(f.name) or read(f, *rest))
    with session_on(write_recipe(tmp_path), sizes=Sizes(small_file_bytes=0)) as session:
        run_stages(session, until="sampled_subset")
    assert names == ["b.jsonl", "c.jsonl", "d.jsonl", "a.jsonl"]
