"""A store of release 1 is taken over as it is.

`release-1.tar.xz` holds a recipe, its corpus, and the store that `pretok build` wrote for it at
commit 077c359. The corpus is read from S3, where a file's version is its content and not its time.
"""

import json
import tarfile
from dataclasses import fields
from pathlib import Path

import pytest
import s3fs

from pretok_assets import Loader, Recipe
from pretok_assets.engine.context import RunOptions
from pretok_assets.graph import prepare
from pretok_assets.publish.seal import holds_current_data
from pretok_assets.publish.status import read_status
from pretok_assets.stages import (
    packed,
    sampled_subset,
    shuffled_shards,
    tokenized,
    train_test_split,
)
from pretok_assets_tests.toys import (
    Watcher,
    contents_of,
    manifest_of,
    quick_build,
    rows_of,
    session_on,
    words,
    write_recipe,
)


@pytest.fixture
def recipe(tmp_path, s3_prefix):
    with tarfile.open(Path(__file__).with_name("release-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    bucket = s3fs.S3FileSystem()
    bucket.mkdirs("release-1", exist_ok=True)
    for name, content in contents_of(tmp_path / "corpus").items():
        bucket.pipe(f"release-1/corpus/{name}", content)
    return tmp_path / "recipe.yaml"


def test_nothing_is_made_again_and_a_fresh_build_gives_the_same_files(recipe):
    before = manifest_of(recipe.parent / "builds/toy/dataset")
    after = manifest_of(quick_build(recipe, watcher=(watcher := Watcher())))
    assert watcher.stage_tasks == {}
    fresh = manifest_of(quick_build(recipe, recipe.parent / "fresh"))
    # Release 1 named its folder for files that a fresh build no longer writes.
    fresh = json.loads(json.dumps(fresh).replace(fresh["build"], before["build"]))
    for split in (*after["splits"].values(), *fresh["splits"].values()):
        for file in split["files"] + split["provenance"]:
            del file["row_groups"]  # which release 1 did not list
    assert after["prefix_hashes"] == fresh["prefix_hashes"]
    assert before["build"] == after["build"]
    for key in ("splits", "ledger"):
        assert before[key] == after[key] == fresh[key]


def test_a_changed_setting_reuses_the_stages_before_it(recipe):
    recipe.write_text(recipe.read_text().replace("length: 8", "length: 9"))
    quick_build(recipe, watcher=(watcher := Watcher()))
    assert list(watcher.stage_tasks) == ["packed", "shuffled_shards", "train_test_split"]


def test_another_store_can_reuse_it(recipe):
    variant = recipe.with_name("variant.yaml")
    variant.write_text("extends: recipe.yaml\nname: variant\nsplit: {validation_documents: 2}\n")
    variant.write_text(variant.read_text() + "pack: {mode: chunk}\n")
    quick_build(variant, watcher=(watcher := Watcher()))
    assert next(iter(watcher.stage_tasks)) == "mixed"


def test_every_command_works_without_a_build_first(recipe, run):
    folder = recipe.parent / "builds/toy/dataset"
    sealed, rows = contents_of(folder), len(rows_of(folder))
    counted = run("sql", recipe, "SELECT count(*) AS n FROM packed WHERE side = 'train'", "--json")
    assert (json.loads(counted.out), counted.err) == ([{"n": rows}], "")
    assert run("verify", folder, "--workers", 1).code == run("trace", folder, "--idx", 0).code == 0
    assert [batch["input_ids"][0].tolist() for batch in Loader(folder, 1)] == rows_of(folder)
    assert run("sql", folder, "SELECT detokenize(input_ids) FROM train_test_split").code == 0
    assert run("clean", recipe).code == 0
    for name in ("megatron", "nanotron"):
        exported = run(
            "export", recipe, "--format", name, "--to", recipe.parent / name, "--workers", 1
        )
        assert exported.code == 0, exported.err
    assert contents_of(folder) == sealed
    built = json.loads(run("build", recipe, "--json", "--workers", 1).out)
    assert {work["made"] for work in built["stages"].values()} == {0}


def test_the_dataset_is_still_known_to_be_current_once_the_stages_are_cleaned(recipe, run):
    assert run("clean", recipe, "--all").code == 0
    assert contents_of(recipe.parent / "builds/toy/stages") == {}
    assert read_status(prepare(Recipe.load(recipe), RunOptions())).is_cleaned


@pytest.mark.usefixtures("without_checks")
def test_the_padding_that_release_1_counted_does_not_make_a_dataset_stale(tmp_path):
    """It included the rows beyond `train_rows`. The edited manifest stands in for release 1's."""
    recipe = write_recipe(tmp_path, words(60), pack={"mode": "chunk"}, output={"train_rows": 9})
    manifest = manifest_of(folder := quick_build(recipe))
    with session_on(recipe) as session:
        session.pin_corpus()
        for item, is_current in (("padding", True), ("train", False)):
            manifest["ledger"]["tokens"][item] += 100
            (folder / "manifest.json").write_text(json.dumps(manifest))
            assert holds_current_data(session.state) == is_current


def test_a_new_setting_cannot_pass_for_what_release_1_made():
    """A new field must make `takeover.py` refuse the old units unless it is at its default. One of
    `train_test_split` must also go into the build's name."""
    stages = tokenized, packed, shuffled_shards, train_test_split, sampled_subset
    assert [" ".join(field.name for field in fields(stage.Settings)) for stage in stages] == [
        "seed dedup test_fraction test_seed min_tokens splits_special vocabulary rates chats",
        "seed dedup sources pack pad_id width",
        "length width",
        "split output length extra_columns width tokenizer eos_id bos_id pad_id sides",
        "seed sample sources chat",
    ]
