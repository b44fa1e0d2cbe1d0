"""What an earlier release stored opens whole, and outlasts the first build after an upgrade.

Each archive is named for a release's commit. It holds a recipe, its corpus, and the store that
`pretok build` wrote for it. The later one also has the state of a loader after five steps of 4.
"""

import json
import tarfile
from pathlib import Path

import pytest

from pretok_assets import Loader
from pretok_assets_tests.toys import (
    contents_of,
    manifest_of,
    quick_build,
    rows_of,
    words,
    write_jsonl,
)


def unpack(release, folder):
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    recipe = folder / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("s3://release-1/", ""))
    return recipe, folder / "builds/toy/dataset"


@pytest.fixture(params=["077c359", "55f561a"])
def stored(request, tmp_path):
    return unpack(request.param, tmp_path)


def loaded(location):
    return [batch["input_ids"][0].tolist() for batch in Loader(location, 1)]


def test_its_dataset_opens_in_every_command_before_and_after_a_rebuild(stored, run):
    recipe, folder = stored
    build, rows, before = manifest_of(folder)["build"], rows_of(folder), contents_of(folder)

    def require_opens(location):
        assert loaded(location) == rows
        assert run("verify", location, "--workers", 1).code == 0
        assert run("trace", location, "--idx", 0).code == 0
        query = "SELECT count(*) AS n FROM train_test_split WHERE split = 'train'"
        assert json.loads(run("sql", location, query, "--json").out) == [{"n": len(rows)}]

    require_opens(folder)
    assert loaded(f"{folder}@{build}") == rows
    assert run("clean", recipe, "--versions").code == 0
    assert contents_of(folder) == before

    write_jsonl(recipe.parent / "corpus/web/new.jsonl", words(30, seed=9))
    assert rows_of(quick_build(recipe)) != rows
    assert run("clean", recipe, "--all").code == 0
    require_opens(f"{folder}@{build}")
    own = {name: content for name, content in before.items() if name.startswith("data/")}
    own[f"data/{build}/manifest.json"] = before["manifest.json"]
    assert contents_of(folder).items() >= own.items()
    listed = json.loads(run("versions", folder, "--json").out)
    assert [version["build"] for version in listed] == [manifest_of(folder)["build"], build]


@pytest.mark.usefixtures("without_checks")
def test_its_recipe_builds_again_and_clean_frees_its_stages(stored, run):
    recipe, folder = stored

    def stage_files(store):
        return {name for name in contents_of(store / "stages") if ".json" not in name}

    quick_build(recipe)
    assert run("clean", recipe).code == 0
    fresh = quick_build(recipe, recipe.parent / "fresh")
    assert stage_files(folder.parent) == stage_files(fresh.parent)


@pytest.mark.usefixtures("without_checks")
def test_its_loader_state_resumes_after_any_rebuild(tmp_path):
    recipe, folder = unpack("55f561a", tmp_path)
    state, rows = json.loads((tmp_path / "state.json").read_text()), rows_of(folder)

    def build_resumed():
        (loader := Loader(quick_build(recipe), 4)).load_state_dict(state)
        assert [row for batch in loader for row in batch["input_ids"].tolist()] == rows[20:]
        return loader.build

    assert build_resumed() == state["build"] != manifest_of(folder)["build"]
    write_jsonl(tmp_path / "corpus/web/new.jsonl", words(30, seed=9))
    assert build_resumed() == state["build"]
