"""What the driver holds, a task is sent and a check reads does not grow with the corpus."""

import pickle
from dataclasses import replace
from functools import partial

import pytest

from pretok_assets import PretokError
from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.selection import Selection, select_all
from pretok_assets.checking.verdicts import run_checks
from pretok_assets.engine.check import Check, Query, Summary
from pretok_assets.engine.pool import Batch, Pool
from pretok_assets.engine.wording import Wording
from pretok_assets.store.files import Store
from pretok_assets.store.paged import Scratch
from pretok_assets_tests.toys import (
    IN_PARTS,
    TINY,
    WITH_EVERY_CHECK,
    contents_of,
    edited,
    quick_build,
    run_stages,
    session_on,
    words,
    write_jsonl,
    write_recipe,
)


@pytest.mark.parametrize("length", [0, 1, 3000])
def test_a_paged_list_gives_its_items_and_travels_in_a_few_bytes(tmp_path, length):
    scratch, items = Scratch(TINY, Store.at(tmp_path)), words(length)
    sent = pickle.dumps(paged := scratch.paged(iter(items)))
    assert (list(paged), list(pickle.loads(sent)), len(paged)) == (items, items, length)
    assert len(sent) < 2 * TINY.sent_list_bytes
    assert paged.identity == scratch.paged(reversed(items)).identity
    assert paged.identity != scratch.paged([*items, *items[:1] * 2, ""]).identity


def test_a_page_that_was_replaced_is_not_unpickled(tmp_path):
    paged = Scratch(TINY, Store.at(tmp_path)).paged(words(300))
    one, other, *_ = tmp_path.iterdir()
    one.write_bytes(other.read_bytes())
    with pytest.raises(PretokError, match="scratch file of this run, is missing or damaged"):
        list(paged)


def test_neither_the_state_nor_a_task_grows_with_the_corpus(tmp_path, monkeypatch, without_checks):
    def sizes_at(documents):
        sent.clear()
        for n in range(documents // 20):
            write_jsonl(tmp_path / str(documents) / "data" / f"{n}.jsonl", words(20, n))
        recipe = write_recipe(tmp_path / str(documents), pack={"length": 64})
        with session_on(recipe, sizes=replace(TINY, min_read_bytes=2000)) as session:
            run_stages(session)
            held = len(pickle.dumps(session.state.stages))
        assert not list(recipe.parent.rglob("scratch/*"))
        return held, max(sent)

    def start(pool, label, tasks, *count):
        tasks = list(tasks)
        sent.extend(len(pickle.dumps(task)) for task in tasks)
        return original(pool, label, tasks, *count)

    sent, original = [], Pool.start
    monkeypatch.setattr(Pool, "start", start)
    small, large = sizes_at(60), sizes_at(600)
    assert large[0] < 1.5 * small[0]
    assert large[1] < 1.5 * small[1]


@pytest.mark.parametrize("settings", WITH_EVERY_CHECK)
@pytest.mark.slow
def test_checks_find_the_same_when_each_task_sees_one_file(tmp_path, monkeypatch, settings):
    def tables(selection, kind=None):
        found = list(original(selection, kind))
        if kind in large and is_in_task:
            most[kind] = max(most.get(kind, 0), len({shard for shard, _ in found}))
        return iter(found)

    def finish(batch):
        is_in_task.extend([batch.label] * batch.label.endswith((" checks", "dataset")))
        try:
            return original_finish(batch)
        finally:
            is_in_task.clear()

    texts = words(360, shortest=14, longest=30)
    for n in range(4):
        write_jsonl(tmp_path / "data" / f"{n}.jsonl", [*texts[n::4], texts[5], edited(texts[0], 1)])
    write_jsonl(tmp_path / "quiz.jsonl", texts[1:3])
    if "decontaminate" in settings:
        settings = settings | {"decontaminate": [{"name": "quiz", "path": "quiz.jsonl"}]}
    if "continue_from" in settings:
        (tmp_path / "gone.txt").write_text("1-7")
        earlier = quick_build(write_recipe(tmp_path), tmp_path / "earlier", sizes=IN_PARTS)
        settings = settings | {"continue_from": {"dataset": str(earlier), "rows": 300}}
    if "mix" in settings:
        settings = settings | {"sources": [{"name": "web", "path": "data"}]}
    recipe = write_recipe(tmp_path, output={"files": 2}, **settings)
    whole = contents_of(quick_build(recipe, sizes=replace(IN_PARTS, check_part_files=1000)))

    large = ("text_hashes", "documents", "id_counts", "packed_rows", "shuffled_rows")
    large, most, is_in_task = (*large, "facts", "provenance"), {}, []
    original, original_finish = Selection.tables, Batch.finish
    monkeypatch.setattr(Selection, "tables", tables)
    monkeypatch.setattr(Batch, "finish", finish)
    assert contents_of(quick_build(recipe, tmp_path / "parts", sizes=IN_PARTS)) == whole
    assert most.keys() >= set(large[1:])
    assert set(most.values()) == {1}


def test_tables_are_divided_for_a_large_machine_but_into_no_tiny_parts(tmp_path):
    def parts(**sizes):
        context = replace(session.context, sizes=replace(IN_PARTS, check_part_files=9, **sizes))
        divider = Divider(context, select_all(session.state), session.state.scratch, list)
        return len(divider.selections(Query(divides="documents")))

    for n in range(4):
        write_jsonl(tmp_path / "data" / f"{n}.jsonl", words(20, n))
    with session_on(write_recipe(tmp_path), sizes=replace(IN_PARTS, small_file_bytes=0)) as session:
        run_stages(session, until="tokenized")
        assert (parts(), parts(min_check_part_bytes=1)) == (1, 4)
        assert parts(min_check_part_bytes=1, range_tasks=1) == 1
        assert parts(range_tasks=1, check_part_bytes=1) == 4


def test_a_summary_is_read_a_little_at_a_time_and_may_fail_late(tmp_path, monkeypatch):
    def summed(failing):
        texts = f"SELECT md5(range::TEXT) AS text_hash, if({failing}, error('late'), 0) AS x"
        summary = Summary("many", query=f"{texts} FROM range(600000)", divides="documents")
        divider = Divider(session.context, select_all(session.state), session.state.scratch, run)
        wording = Wording(unit="row", found="{some} failed", passed="{all} passed")
        query = "SELECT NULL AS fault FROM _many"
        check = Check("any", "", wording=wording, query=query, summaries=(summary,))
        return run(divider.tasks_of({"any": check}))[0]["any"].examined

    for n in range(2):
        write_jsonl(tmp_path / "data" / f"{n}.jsonl", words(20, n))
    with session_on(write_recipe(tmp_path), sizes=IN_PARTS) as session:
        run_stages(session, until="tokenized")
        run, sizes, read = partial(session.run, "any"), [], Store.read
        monkeypatch.setattr(Store, "read", lambda *a: sizes.append(len(got := read(*a))) or got)
        assert summed("false") == 1_200_000
        assert max(sizes) < 3 * 2**20 < sum(sizes) / 10
        with pytest.raises(PretokError, match=r"The summary many could not run: .*late"):
            summed("range = 599999")


@pytest.mark.slow
def test_no_check_fails_for_the_size_of_a_shard(tmp_path):
    """Rows of 4,096 documents, and millions of those in the one shard."""
    sources = [{"name": "web", "path": "data", "repeat": 50}]
    settings = {"shards": 1, "pack": {"length": 8192}, "split": {"test_fraction": 0.3}}
    recipe = write_recipe(tmp_path, words(100_000, longest=1), sources=sources, **settings)
    with session_on(recipe) as session:
        run_stages(session)
        assert not any(result.blocks for result in run_checks(session, "train_test_split"))
