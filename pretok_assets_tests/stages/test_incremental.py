"""The same bytes however they are made, and no work that is not needed."""

import gzip
import os
import shutil
from dataclasses import replace

import pytest
from pydantic import create_model

from pretok_assets import PretokError, Recipe, sources
from pretok_assets.dataset.clean import clean
from pretok_assets.dataset.seal import seal_dataset
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent
from pretok_assets.read import sampled_subset
from pretok_assets.recipe.section import Section
from pretok_assets.store.files import DamagedFileError
from pretok_assets.store.records import fingerprint
from pretok_assets.store.stamps import Stamps
from pretok_assets_tests.toys import (
    ROOMY,
    TINY,
    Watcher,
    contents_of,
    files_of,
    manifest_of,
    newest_of,
    published,
    quick_build,
    rows_of,
    run_stages,
    session_on,
    words,
    write_jsonl,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("without_checks")
LATER = ["mixed", "packed", "shuffled_shards", "train_test_split"]


@pytest.fixture
def recipe(tmp_path):
    for number in range(3):
        write_jsonl(tmp_path / "data" / f"part-{number}.jsonl", words(30, number))
    return write_recipe(tmp_path, split={"test_fraction": 0.2}, output={"rows_per_file": 50})


def work_done(recipe, **options):
    quick_build(recipe, watcher=(watcher := Watcher()), **options)
    return watcher.stage_tasks


def test_workers_sizes_and_places_change_no_byte(recipe, tmp_path_factory):
    expected = published(quick_build(recipe, sizes=TINY))
    moved = shutil.copytree(recipe.parent, tmp_path_factory.mktemp("moved") / "here")
    shutil.rmtree(moved / "builds")
    assert published(quick_build(moved / "recipe.yaml", sizes=TINY, workers=3)) == expected
    roomy = quick_build(recipe, moved / "roomy", sizes=ROOMY)
    assert sorted(published(roomy).values()) == sorted(expected.values())


def test_another_seed_gives_another_order_of_the_same_documents(tmp_path):
    def rows(seed):
        recipe = write_recipe(tmp_path, words(50), seed=seed, pack={"mode": "chunk"})
        return rows_of(quick_build(recipe))

    first, second = rows(1), rows(2)
    assert first != second
    assert sorted(first) == sorted(second)


def test_compression_and_line_ends_change_no_byte(recipe):
    expected = [file.read_bytes() for file in files_of(quick_build(recipe, sizes=TINY))]
    for path in (recipe.parent / "data").iterdir():
        saved = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n")
        path.with_suffix(".JSON.GZ").write_bytes(gzip.compress(saved))
        path.unlink()
    assert [file.read_bytes() for file in files_of(quick_build(recipe, sizes=TINY))] == expected


def test_a_second_build_runs_no_task_and_rewrites_nothing(recipe):
    folder = quick_build(recipe)
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*.*")}
    quick_build(recipe, watcher=(watcher := Watcher()))
    assert watcher.tasks == {}
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ({"pack": {"length": 6}}, LATER),
        ({"output": {"rows_per_file": 9}}, LATER[3:]),
        ({"tokenize": {"min_tokens": 5}}, ["tokenized", *LATER]),
        ({"card": {"license": "mit"}}, []),
        ({"seed": 1}, ["sampled_subset", "tokenized", *LATER]),
    ],
)
def test_a_changed_setting_redoes_only_the_stages_that_read_it(tmp_path, change, redone):
    quick_build(write_recipe(tmp_path, words(50)))
    changed = write_recipe(tmp_path, **change)
    assert list(work_done(changed)) == redone
    assert newest_of(quick_build(changed)) == contents_of(quick_build(changed, tmp_path / "fresh"))


def test_only_a_new_or_changed_file_is_read_and_a_touched_one_is_not_tokenized(recipe):
    data = recipe.parent / "data"
    build = manifest_of(quick_build(recipe))["build"]
    os.utime(data / "part-0.jsonl")
    assert work_done(recipe) == {"sampled_subset": 1}
    assert manifest_of(quick_build(recipe))["build"] == build

    for name in ("new", "part-1"):
        write_jsonl(data / f"{name}.jsonl", words(30, seed=9))
        done = work_done(recipe)
        assert (done["sampled_subset"], done["tokenized"], list(done)[2:]) == (1, 1, LATER)
    (data / "part-2.jsonl").unlink()
    assert list(work_done(recipe)) == LATER
    assert manifest_of(quick_build(recipe))["ledger"]["documents"]["read"] == 90


def test_many_small_files_share_tasks(tmp_path):
    (tmp_path / "data").mkdir()
    for number, text in enumerate(words(1000)):
        (tmp_path / "data" / f"{number}.txt").write_text(text)
    recipe = write_recipe(tmp_path)
    assert work_done(recipe)["sampled_subset"] == 64
    (tmp_path / "data" / "one more.txt").write_text("a b c")
    assert work_done(recipe)["sampled_subset"] == 1


@pytest.mark.parametrize("is_compressed", [False, True])
def test_one_large_file_becomes_many_tasks(tmp_path, is_compressed):
    path = write_jsonl(tmp_path / "data" / "huge.jsonl", words(60))
    if is_compressed:
        path.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    done = work_done(write_recipe(tmp_path), sizes=TINY)
    assert done["tokenized"] > 5
    assert (done["sampled_subset"] == 1) == is_compressed


def test_a_file_interrupted_midway_resumes_after_its_last_block(tmp_path, monkeypatch):
    recipe, sizes = write_recipe(tmp_path, words(60)), replace(TINY, slice_bytes=10**6)
    blocks, write_block = [], sampled_subset._write_block

    def counted(*arguments):
        blocks.append(write_block(*arguments))
        if len(blocks) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(sampled_subset, "_write_block", counted)
    stop_at = 4
    with pytest.raises(KeyboardInterrupt):
        quick_build(recipe, sizes=sizes)
    resumed, in_two_goes = contents_of(quick_build(recipe, sizes=sizes)), len(blocks)
    assert contents_of(quick_build(recipe, tmp_path / "clean", sizes=sizes)) == resumed
    assert in_two_goes == len(blocks) - in_two_goes + 1  # only the interrupted block is redone


def flip_a_byte(path):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage", [flip_a_byte, os.remove])
def test_a_damaged_file_of_any_kind_is_rebuilt(recipe, damage):
    expected = contents_of(folder := quick_build(recipe))
    files = sorted(
        path for path in folder.parent.rglob("*") if path.is_file() and path.name[0] != "."
    )
    one_of_each = {(path.parent, path.name.partition(".")[2]): path for path in files}
    for path in one_of_each.values():
        damage(path)
    assert len(one_of_each) > 25
    assert contents_of(quick_build(recipe)) == expected


@pytest.mark.parametrize("kind", ["*.arrow", "*.documents-*"])
def test_rot_that_leaves_no_trace_in_the_file_system_is_never_passed_on(
    tmp_path, monkeypatch, without_checks, kind
):
    without_checks.undo()  # they alone read the table
    quick_build(write_recipe(tmp_path, words(50)))
    rotten = next(tmp_path.glob(f"builds/toy/stages/tokenized/{kind}"))
    rotten.write_bytes(rotten.read_bytes()[::-1])
    recipe = write_recipe(tmp_path, pack={"length": 5})
    with monkeypatch.context() as patch:
        patch.setattr(Stamps, "is_unchanged", lambda *_: True)
        with pytest.raises(PretokError, match=r"stages/tokenized/.* is missing or damaged"):
            quick_build(recipe)
    assert newest_of(quick_build(recipe)) == contents_of(quick_build(recipe, tmp_path / "fresh"))


def test_a_session_makes_again_the_file_that_it_found_damaged(tmp_path, without_checks):
    def read_it():
        raise DamagedFileError(str(rotten.relative_to(tmp_path / "builds" / "toy")))

    with session_on(write_recipe(tmp_path, words(50))) as session:
        run_stages(session, until="tokenized")
        rotten = next(tmp_path.glob("builds/toy/stages/tokenized/*.arrow"))
        with pytest.raises(DamagedFileError):
            session.run("reading", [read_it])
        assert session.make("tokenized", [0, 1]).total() == 1
        assert rotten.exists()


def test_a_file_that_goes_while_its_stage_runs_is_a_clear_error(tmp_path, without_checks):
    class Remover(Silent):
        def progress(self, label, done, total):
            if label == "tokenized" and done == total:
                next(tmp_path.glob("builds/toy/stages/tokenized/*.arrow")).unlink()

    with pytest.raises(PretokError, match=r"tokenized: a file of shard \d was altered or removed"):
        quick_build(recipe := write_recipe(tmp_path, words(50)), watcher=Remover())
    assert rows_of(quick_build(recipe))


def test_a_source_that_changes_mid_build_is_named(recipe):
    victim, message = recipe.parent / "data" / "part-1.jsonl", "web: part-1.jsonl was changed"
    with session_on(recipe) as session:
        session.pin_corpus()
        write_jsonl(victim, ["a"])
        with pytest.raises(PretokError, match=message):
            session.make("sampled_subset", [0, 1])
        run_stages(session)
        write_jsonl(victim, ["b"])
        with pytest.raises(PretokError, match=message):
            seal_dataset(session)


def test_one_bad_file_is_named_and_the_others_are_not_read_again(recipe):
    bad = recipe.parent / "data" / "part-1.jsonl"
    bad.write_text('{"text": "a"}\n\n{"id": 1, "content": "b"}\n')
    with pytest.raises(PretokError) as caught:
        quick_build(recipe)
    assert 'web: part-1.jsonl, line 3 has no field "text" (it has: id, content)' in str(
        caught.value
    )
    write_jsonl(bad, ["a"])
    assert work_done(recipe)["sampled_subset"] == 1


def test_a_store_inside_a_source_folder_is_not_corpus(tmp_path):
    recipe = write_recipe(tmp_path, words(50))
    quick_build(recipe, tmp_path / "data" / "out")
    assert [f.name for f in sources.list_sources(Recipe.load(recipe)).files] == ["part.jsonl"]


def test_a_folder_with_someone_elses_dataset_is_not_made_a_store(recipe, tmp_path):
    write_jsonl(tmp_path / "out" / "dataset" / "mine.jsonl", ["a"])
    with pytest.raises(PretokError, match="holds files that pretok did not write"):
        quick_build(recipe, tmp_path / "out")
    assert list(contents_of(tmp_path / "out")) == ["dataset/mine.jsonl"]


def test_clean_frees_only_what_pretok_wrote_and_no_longer_needs(tmp_path):
    def run_clean(everything):
        return clean(Recipe.load(recipe), RunOptions(workers=1), Silent(), everything=everything)

    store = quick_build(write_recipe(tmp_path, words(50))).parent
    foreign = ["notes.txt", "stages/packed/mine.json", "dataset/data/0123456789abcdef/mine.parquet"]
    for name in foreign:
        write_jsonl(store / name, ["mine"])
    sealed = contents_of(quick_build(write_recipe(tmp_path, pack={"length": 5})))
    with session_on(write_recipe(tmp_path, pack={"length": 6})) as session:
        run_stages(session)  # a build that was never sealed
    recipe = write_recipe(tmp_path, pack={"length": 5})

    assert run_clean(everything=False).files > 0
    assert contents_of(store / "dataset") == sealed
    quick_build(recipe, watcher=(watcher := Watcher()))
    assert (watcher.tasks, run_clean(everything=False).files) == ({}, 0)

    run_clean(everything=True)
    assert contents_of(store / "dataset") == sealed
    assert list(contents_of(store / "stages")) == ["packed/mine.json"]
    assert all((store / name).exists() for name in foreign)


@pytest.mark.parametrize("stopped_after", [None, "raw_corpus", "sampled_subset"])
def test_clean_keeps_what_cannot_be_planned_yet(recipe, stopped_after):
    quick_build(recipe)
    write_jsonl(recipe.parent / "more/part.jsonl", words(30, seed=9))
    both = [{"name": "web", "path": "data"}, {"name": "more", "path": "more"}]
    write_recipe(recipe.parent, sources=both, split={"test_fraction": 0.2})
    with session_on(recipe) as session:
        if stopped_after:
            session.pin_corpus()
        if stopped_after == "sampled_subset":
            session.make("sampled_subset", [0, 1])
    clean(Recipe.load(recipe), RunOptions(), watcher := Watcher(), everything=False)
    assert watcher.notes[0].startswith("Kept every file of")
    assert work_done(recipe)["tokenized"] == 1


def test_another_recipes_dataset_is_not_replaced_by_accident(recipe, tmp_path, run):
    store = quick_build(recipe).parent
    before, other = (
        contents_of(store),
        write_recipe(tmp_path, name="other", seed=0, split={"test_fraction": 0.2}),
    )
    for command in ("build", "clean"):
        refused = run(command, other, "--out", store)
        assert (refused.code, "holds the dataset of the recipe toy" in refused.err) == (2, True)
    assert contents_of(store) == before
    (store / "dataset").rename(tmp_path / "kept")
    assert list(work_done(other, out=store)) == ["train_test_split"]


def test_a_setting_counts_in_a_fingerprint_even_at_its_default():
    """Or else a release that changed a default would reuse the work of the old one."""

    def fingerprint_under(default):
        return fingerprint(create_model("Keys", __base__=Section, key=(int, default))())

    assert fingerprint_under(1) == fingerprint_under(1) != fingerprint_under(2)
