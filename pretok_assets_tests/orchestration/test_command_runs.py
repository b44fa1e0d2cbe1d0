"""A command's run keeps its workers busy, and spends next to nothing on empty shards."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from pretok_assets import PretokError, Recipe
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Pool, Silent
from pretok_assets.engine.session import open_session
from pretok_assets.graph import prepare
from pretok_assets.orchestration import building
from pretok_assets_tests.orchestration.location import (
    Location,
    shown_metadata,
    shown_shards,
    write_corpus,
)
from pretok_assets_tests.toys import (
    PLAIN_STAGES,
    Watcher,
    files_of,
    quick_build,
    words,
    write_jsonl,
    write_recipe,
)


class Threads(ThreadPoolExecutor):
    result, cancel = staticmethod(Future.result), staticmethod(Future.cancel)

    def width(self):
        return 1


@pytest.fixture
def build(instance, monkeypatch):
    """As a command does it, but on this instance, and with a thread for its workers."""

    @contextmanager
    def opened(store):
        yield instance

    def build(recipe, observer):
        context = prepare(Recipe.load(recipe), options := RunOptions())
        with Threads(1) as thread, open_session(context, Pool(thread, observer, 1)) as session:
            session.pin_corpus()
            return building._run(session, options, "build")

    monkeypatch.setattr("pretok_assets.orchestration.runs.open_instance", opened)
    return build


def test_a_stage_begins_before_the_last_is_recorded_unless_that_failed(
    tmp_path, instance, build, monkeypatch
):
    class Beginnings(Silent):
        def progress(self, label, done, total):
            if label in PLAIN_STAGES and not done:
                recorded[label] = shown_shards(instance, "sampled_subset")

    recorded = {}
    monkeypatch.setattr("pretok_assets.checking.encoding._differs", lambda *_: True)
    with pytest.raises(PretokError, match="tokenized: the check matches_reference failed"):
        build(write_corpus(tmp_path, shards=2), Beginnings())
    assert recorded == {"sampled_subset": [], "tokenized": []}
    assert shown_shards(instance, "sampled_subset") == [0, 1]


def test_stages_that_do_not_read_each_other_begin_together(
    tmp_path, instance, build, without_checks
):
    class Beginnings(Silent):
        def progress(self, label, done, total):
            seen.setdefault((label, bool(done)), len(instance.get_runs()))

    seen, quiz = {}, [{"name": "quiz", "path": "quiz.jsonl"}]
    write_jsonl(tmp_path / "quiz.jsonl", words(3, seed=99, shortest=20))
    recipe = write_corpus(tmp_path, files=1, sample={"near_dedup": 0.8}, decontaminate=quiz)
    build(recipe, Beginnings())
    assert (seen["sampled_subset", False], seen["benchmarks", False]) == (0, 0)
    later, order = ("tokenized", "near_duplicates", "contamination"), list(seen)
    last_to_begin = max(order.index((stage, False)) for stage in later)
    assert last_to_begin < min(order.index((stage, True)) for stage in later)


def test_empty_shards_cost_no_task_file_or_event(tmp_path, instance, build, without_checks):
    def work_for(shards):
        recipe = write_corpus(folder := tmp_path / str(shards), files=1, shards=shards)
        units = build(recipe, watcher := Watcher())
        return units, watcher.tasks, len(list(folder.glob("builds/toy/stages/*/**/*.*")))

    with_many = work_for(1000)
    assert [len(shown_shards(instance, stage)) for stage in PLAIN_STAGES] == [2] * 6
    assert with_many == work_for(1)


def test_the_sensor_reports_the_empty_shards_and_a_command_those_that_became_so(
    tmp_path, instance, build, without_checks, monkeypatch
):
    monkeypatch.setattr("pretok_assets.orchestration.empty_shards._RECORDED_ANYWAY", 0)
    monkeypatch.setattr("pretok_assets.orchestration.empty_shards._NAMED_AT_MOST", 1)
    monkeypatch.setattr("pretok_assets.orchestration.mirror._EMPTY_SHARDS_PER_TICK", 1)
    build(recipe := write_corpus(tmp_path, files=1, shards=6), Silent())
    first, last = shown_shards(instance, "tokenized")
    Location(recipe, instance).mirror()
    assert (len(shown_shards(instance, "tokenized")), last) == (3, 5)

    (tmp_path / "data" / "0.jsonl").rename(tmp_path / "data" / "1.jsonl")
    build(recipe, Silent())
    assert "empty" in shown_metadata(instance, "tokenized", first)


def test_a_listing_that_fails_is_not_tried_twice(tmp_path, without_checks, monkeypatch):
    def refuse(*arguments):
        tries.append(arguments)
        raise PretokError("The bucket is gone.")

    tries = []
    monkeypatch.setattr("pretok_assets.engine.session.list_corpus", refuse)
    with pytest.raises(PretokError, match="The bucket is gone"):
        building.build(Recipe.load(write_corpus(tmp_path)), RunOptions(workers=1), Silent())
    assert len(tries) == 1


def test_a_refused_release_leaves_the_pinned_corpus_alone(tmp_path, without_checks):
    recipe = write_recipe(tmp_path, words(40), release={"repo": "team/toy"})
    files_of(quick_build(recipe))[0].write_bytes(b"altered")
    write_jsonl(tmp_path / "data" / "more.jsonl", words(5, seed=1))
    pinned = (record := next(tmp_path.glob("builds/**/corpus.json"))).read_bytes()
    with pytest.raises(PretokError, match="altered or removed after the dataset was sealed"):
        building.release(Recipe.load(recipe), RunOptions(workers=1), Silent(), dry_run=True)
    assert record.read_bytes() == pinned
