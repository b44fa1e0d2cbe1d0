"""A build deletes no sealed build. Each opens by its name, until its owner removes it."""

import json
import logging
import shutil
from datetime import UTC, datetime
from itertools import islice
from types import SimpleNamespace

import pytest

from pretok_assets import Loader, PretokError
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.publish.test_hub import REPO, hub, release

__all__ = ["hub"]


def rebuild(folder, out=None, **settings):
    """Add a file to the corpus, and build."""
    number = len(list(folder.glob("data/*")))
    toys.write_jsonl(folder / "data" / f"{number}.jsonl", toys.words(30, number))
    recipe = toys.write_recipe(folder, shards=1, output={"rows_per_file": 8}, **settings)
    return toys.quick_build(recipe, out)


def snapshot(dataset):
    return SimpleNamespace(build=toys.manifest_of(dataset)["build"], rows=toys.rows_of(dataset))


def rows_in(batches):
    return [row for batch in batches for row in batch["input_ids"].tolist()]


def builds_in(dataset):
    return {path.name for path in (dataset / "data").iterdir()}


def listed(run, dataset):
    done = run("versions", dataset, "--json")
    assert done.code == 0, done.err
    return json.loads(done.out)


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    """Shared, so no test may change it."""
    folder = tmp_path_factory.mktemp("twice") / "a [1]"
    first = snapshot(dataset := rebuild(folder))
    files = toys.contents_of(dataset / "data" / first.build)
    return SimpleNamespace(first=first, second=snapshot(rebuild(folder)), at=dataset, files=files)


def test_an_older_build_stays_whole_and_opens_by_its_name(twice, run):
    older = f"{twice.at}@{twice.first.build}"
    assert toys.contents_of(twice.at / "data" / twice.first.build) == twice.files
    assert {"manifest.json", "report.html"} < twice.files.keys()
    for location, expected in [
        (older, twice.first),
        (f"{twice.at}/@{twice.first.build}", twice.first),
        (f"{twice.at}@{twice.second.build}", twice.second),
        (twice.at, twice.second),
    ]:
        assert rows_in(Loader(location, 1)) == expected.rows
        (traced,) = json.loads(run("trace", location, "--idx", 0, "--json").out)
        assert expected.build in traced["file"]
        counted = run("sql", location, "SELECT count(*) AS n FROM train_test_split", "--json")
        assert json.loads(counted.out) == [{"n": len(expected.rows)}]
    assert run("verify", older, "--workers", 1).code == 0


def test_verify_finds_damage_in_the_build_that_it_was_asked_about(twice, run, tmp_path):
    copy = shutil.copytree(twice.at, tmp_path / "copy")
    next(copy.glob(f"data/{twice.first.build}/train/*/*")).write_bytes(b"damage")
    assert "cut short" in run("verify", f"{copy}@{twice.first.build}", "--workers", 1).err
    assert run("verify", copy, "--workers", 1).code == 0


@pytest.mark.parametrize(
    ("name", "message"), [("0" * 16, "`pretok versions` lists"), ("1bcb93", "all 16 digits")]
)
def test_a_build_that_is_not_there_is_never_taken_for_the_newest(twice, name, message):
    with pytest.raises(PretokError, match=message):
        Loader(f"{twice.at}@{name}", 1)


def test_a_copy_may_be_named_like_a_build(twice, tmp_path):
    copy = shutil.copytree(twice.at, tmp_path / f"dataset@{twice.second.build}")
    assert rows_in(Loader(copy, 1)) == twice.second.rows


def test_versions_lists_the_builds_with_a_line_that_loads_each(twice, run, load_dataset):
    versions, builds = listed(run, twice.at), (twice.second, twice.first)
    shown = run("versions", twice.at).out
    for version, expected in zip(versions, builds, strict=True):
        rows = eval(version["load"], {"load_dataset": load_dataset})["train"]
        assert (version["build"], list(rows["input_ids"])) == (expected.build, expected.rows)
        files = toys.contents_of(twice.at / "data" / expected.build)
        assert version["bytes"] == sum(map(len, files.values()))
        age = datetime.now(UTC) - datetime.fromisoformat(version["time"])
        assert 0 <= age.total_seconds() < 3600
        assert version["load"] in shown


def test_a_build_says_how_much_disk_the_older_ones_hold(tmp_path, run, without_checks):
    first = snapshot(dataset := rebuild(tmp_path))
    size = sum(map(len, toys.contents_of(dataset / "data").values()))
    command = "build", toys.write_recipe(tmp_path, seed=1, shards=1), "--workers", 1
    assert f"keeps 1 older build, of {size / 1000:.3g} kB" in run(*command).out
    assert json.loads(run(*command, "--json").out)["older_builds"] == {first.build: size}


@pytest.mark.usefixtures("without_checks")
def test_an_open_loader_keeps_its_build(tmp_path):
    first = snapshot(dataset := rebuild(tmp_path))
    before = rows_in(islice(batches := iter(loader := Loader(dataset, 1)), 3))
    rebuild(tmp_path)
    assert before + rows_in(batches) == rows_in(loader) == first.rows


def test_a_restarted_job_goes_on_with_its_build_and_says_so(twice, caplog):
    state = Loader(f"{twice.at}@{twice.first.build}", 1).state_dict(step=5)
    loader = Loader(twice.at, 1)
    newer = loader.state_dict(step=7)
    with caplog.at_level(logging.WARNING, "pretok"):
        loader.load_state_dict(state)
    assert caplog.messages[0].endswith(f"Reading {twice.first.build}.")
    assert (loader.build, len(loader)) == (twice.first.build, len(twice.first.rows))
    assert rows_in(loader) == twice.first.rows[5:]
    assert loader.state_dict()["build"] == twice.first.build
    with pytest.raises(PretokError, match="does not hold the state's build"):
        loader.load_state_dict(state | {"build": "0" * 16})
    assert loader.build == twice.first.build
    loader.load_state_dict(newer)
    assert rows_in(loader) == twice.second.rows[7:]


def test_a_loader_that_names_its_build_never_leaves_it(twice):
    state = Loader(f"{twice.at}@{twice.first.build}", 1).state_dict(step=5)
    with pytest.raises(PretokError, match="without naming a build"):
        Loader(f"{twice.at}@{twice.second.build}", 1).load_state_dict(state)


@pytest.mark.usefixtures("without_checks")
def test_only_clean_versions_removes_a_sealed_build(tmp_path, run):
    first, second = (snapshot(dataset := rebuild(tmp_path)) for _ in range(2))
    state, recipe = (
        Loader(f"{dataset}@{first.build}", 1).state_dict(step=5),
        tmp_path / "recipe.yaml",
    )
    (mine := dataset / "data" / first.build / "notes.txt").write_text("mine")
    before = toys.contents_of(dataset)
    for options in ([], ["--all"]):
        assert json.loads(run("clean", recipe, *options, "--json").out)["builds"] == []
    assert toys.contents_of(dataset) == before

    freed = json.loads(run("clean", recipe, "--versions", "--json").out)
    gone = before.keys() - toys.contents_of(dataset).keys()
    assert (freed["builds"], freed["bytes"]) == ([first.build], sum(len(before[n]) for n in gone))
    assert list(mine.parent.iterdir()) == [mine]
    assert rows_in(Loader(dataset, 1)) == second.rows
    with pytest.raises(PretokError, match="does not hold the state's build"):
        Loader(dataset, 1).load_state_dict(state)


@pytest.mark.usefixtures("without_checks")
def test_keep_versions_keeps_those_that_were_sealed_last(tmp_path, run):
    def build(seed, **settings):
        recipe = toys.write_recipe(tmp_path, toys.words(20), seed=seed, shards=1, **settings)
        return snapshot(toys.quick_build(recipe)).build

    dataset = tmp_path / "builds/toy/dataset"
    a, _, c, again, d = map(build, (1, 2, 3, 1, 4))
    card = (dataset / "README.md").read_text()
    assert (a, len(builds_in(dataset))) == (again, 4)
    assert build(4, keep_versions=3) == d
    assert [version["build"] for version in listed(run, dataset)] == [d, a, c]
    assert (builds_in(dataset), (dataset / "README.md").read_text()) == ({d, a, c}, card)
    assert {build(5, keep_versions=1)} == builds_in(dataset)


@pytest.mark.usefixtures("without_checks")
def test_a_build_that_was_killed_at_the_switch_does_not_push_out_the_one_in_use(tmp_path, renames):
    def kill(path):
        if path.name == "manifest.json":
            raise KeyboardInterrupt

    first = snapshot(dataset := rebuild(tmp_path))
    renames.append(kill)
    with pytest.raises(KeyboardInterrupt):
        rebuild(tmp_path)
    renames.clear()
    assert {first.build, snapshot(rebuild(tmp_path, keep_versions=2)).build} == builds_in(dataset)


def test_a_build_that_was_never_sealed_is_no_version_and_is_removed(tmp_path, run):
    first = snapshot(dataset := rebuild(tmp_path))
    with pytest.raises(PretokError, match="no_rows"):
        rebuild(tmp_path, checks={"sql": [{"name": "no_rows", "query": "SELECT 1"}]})
    (failed,) = builds_in(dataset) - {first.build}
    assert [version["build"] for version in listed(run, dataset)] == [first.build]
    assert "no sealed build" in run("trace", f"{dataset}@{failed}", "--idx", 0).err
    with toys.checks_left_out():
        assert {first.build, snapshot(rebuild(tmp_path)).build} == builds_in(dataset)


@pytest.mark.usefixtures("without_checks")
def test_a_damaged_file_of_another_store_never_replaces_a_sealed_one(tmp_path, run, renames):
    dataset, other = rebuild(tmp_path), tmp_path / "other"
    shutil.copytree(dataset.parent, other)
    toys.files_of(other / "dataset")[0].write_bytes(b"damage")
    run("clean", recipe := tmp_path / "recipe.yaml", "--all")
    sealed, placed = toys.contents_of(dataset), []
    renames.append(lambda path: placed.append(path.read_bytes()))
    assert run("build", recipe, "--reuse", other, "--workers", 1).code == 0
    assert b"damage" not in placed
    assert toys.contents_of(dataset) == sealed


@pytest.mark.usefixtures("without_checks")
def test_on_s3_the_builds_are_kept_listed_and_removed_alike(tmp_path, s3_prefix, run, load_dataset):
    dataset, builds = f"{s3_prefix}/dataset", []
    for _ in range(3):
        rebuild(tmp_path, s3_prefix, keep_versions=2)
        builds.insert(0, ((loader := Loader(dataset, 1)).build, rows_in(loader)))
    for version, (build, rows) in zip(listed(run, dataset), builds[:2], strict=True):
        assert rows_in(Loader(f"{dataset}@{version['build']}", 1)) == rows
        loaded = eval(version["load"], {"load_dataset": load_dataset})["train"]
        assert (version["build"], list(loaded["input_ids"])) == (build, rows)
    assert not Store(dataset).listing(f"data/{builds[2][0]}")


@pytest.mark.usefixtures("without_checks")
def test_on_the_hub_an_older_build_is_found_by_its_tag(tmp_path, hub, run, load_dataset):
    location, builds = f"hf://datasets/{REPO}", []
    for _ in range(2):
        builds.insert(0, snapshot(dataset := rebuild(tmp_path)))
        release(Store.at(dataset))
    assert not [path for path in hub.repos[REPO].files() if builds[1].build in path]
    for version, expected in zip(listed(run, location), builds, strict=True):
        assert rows_in(Loader(f"{location}@{version['build']}", 1)) == expected.rows
        loaded = eval(version["load"], {"load_dataset": load_dataset})["train"]
        assert list(loaded["input_ids"]) == expected.rows
    state = Loader(f"{dataset}@{builds[1].build}", 1).state_dict(step=5)
    (loader := Loader(location, 1)).load_state_dict(state)
    assert rows_in(loader) == builds[1].rows[5:]


@pytest.mark.slow
def test_the_demo_is_built_twice_while_a_loader_reads_the_first_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert toys.pretok("demo", "--out", tmp_path / "demo").returncode == 0
    first = snapshot(dataset := tmp_path / "demo/dataset")
    before = rows_in(islice(batches := iter(loader := Loader(dataset, 1)), 100))
    state = loader.state_dict()

    (recipe,) = tmp_path.glob("cache/pretok/demo-*/recipe.yaml")
    with recipe.with_name("help.jsonl").open("a") as texts:
        print("\n" + json.dumps({"id": "news", "text": "A week's new text. " * 200}), file=texts)
    assert "1 older build" in toys.pretok("build", recipe, "--out", tmp_path / "demo").stdout
    assert toys.rows_of(dataset)[:100] != before

    assert before + rows_in(batches) == first.rows
    (restarted := Loader(dataset, 1)).load_state_dict(state)
    assert before + rows_in(restarted) == first.rows
