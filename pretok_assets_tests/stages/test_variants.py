"""A variant extends a recipe and takes its finished work, yet each store stays whole by itself."""

import json
import os
import shutil

import pytest
import yaml

from pretok_assets import PretokError, Recipe, sources, verify
from pretok_assets.publish.release import release_settings
from pretok_assets.store.files import Store
from pretok_assets_tests.toys import (
    GPT2,
    TINY,
    Watcher,
    contents_of,
    manifest_of,
    quick_build,
    words,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("without_checks")


def write_variant(path, extends="recipe.yaml", **settings):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump({"extends": extends, "name": path.stem} | settings))
    return path


def made_by(recipe, out=None, **options):
    quick_build(recipe, out, watcher=(watcher := Watcher()), **options)
    return list(watcher.stage_tasks)


def test_mappings_merge_lists_replace_and_paths_keep_their_meaning(tmp_path):
    settings = {"pack": {"mode": "chunk"}, "release": {"repo": "a/b"}, "card": {"language": ["en"]}}
    write_recipe(tmp_path, words(5), **settings)
    write_variant(tmp_path / "one/one.yaml", "../recipe.yaml", pack={"length": 9}, seed=3)
    changes = {"card": {"language": ["de"]}, "release": None, "pack": None, "tokenize": None}
    recipe = Recipe.load(write_variant(tmp_path / "one/two/two.yaml", "../one.yaml", **changes))
    assert (recipe.name, recipe.seed, recipe.pack.length, recipe.pack.mode) == (
        "two",
        3,
        9,
        "chunk",
    )
    assert (recipe.card.language, recipe.release) == (("de",), None)
    assert (recipe.sources[0].path, recipe.tokenize.tokenizer) == (
        ("../../data",),
        "../../toy.json",
    )
    write_recipe(tmp_path, tokenize={"tokenizer": GPT2})
    assert Recipe.load(tmp_path / "one/one.yaml").tokenize.tokenizer == GPT2


@pytest.mark.parametrize(
    ("extends", "message"),
    [("nope.yaml", "no file"), ("loop.yaml", "leads back"), (["a", "b"], "one recipe file")],
)
def test_a_wrong_base_is_named(tmp_path, extends, message):
    write_variant(tmp_path / "loop.yaml", "variant.yaml")
    with pytest.raises(PretokError, match=f"extends: .*{message}"):
        Recipe.load(write_variant(tmp_path / "variant.yaml", extends))


def test_a_variant_replaces_neither_the_dataset_nor_the_release_of_its_base(tmp_path):
    sealed = contents_of(quick_build(write_recipe(tmp_path, words(20), release={"repo": "a/b"})))
    (tmp_path / "unnamed.yaml").write_text("extends: recipe.yaml\nseed: 1\n")
    with pytest.raises(PretokError, match="a `name` of its own"):
        quick_build(tmp_path / "unnamed.yaml")
    with pytest.raises(PretokError, match="a repo of its own"):
        release_settings(Recipe.load(write_variant(tmp_path / "variant.yaml")))
    assert contents_of(tmp_path / "builds/toy/dataset") == sealed


def test_a_new_length_or_mix_encodes_nothing_and_a_new_tokenizer_reads_nothing(
    tmp_path, monkeypatch
):
    quick_build(write_recipe(tmp_path, words(60)), sizes=TINY)
    base = contents_of(tmp_path / "builds/toy")
    for name in ("read", "count"):
        monkeypatch.setattr(sources, name, None)
    mix = [{"name": "all", "tokens": 100, "weights": {"web": 1}}]
    variants = [{"pack": {"length": 9}}, {"mix": mix}, {"tokenize": {"tokenizer": GPT2}}]
    paths = [
        write_variant(tmp_path / f"variants/v{n}.yaml", "../recipe.yaml", **settings)
        for n, settings in enumerate(variants)
    ]
    assert [made_by(path, sizes=TINY)[0] for path in paths] == ["mixed", "mixed", "tokenized"]
    assert contents_of(tmp_path / "builds/toy") == base
    assert {path.stat().st_nlink for path in tmp_path.glob("builds/toy/*/tokenized/*.arrow")} == {3}


def test_each_store_is_whole_without_the_other(tmp_path, run, monkeypatch):
    quick_build(recipe := write_recipe(tmp_path, words(60)))
    assert made_by(variant := write_variant(tmp_path / "twin.yaml")) == []
    with monkeypatch.context() as patch:  # links do not have the base's files hashed again
        patch.setattr(Store, "is_intact", None)
        assert not run("sql", recipe, "FROM packed").err
    assert {path.stat().st_nlink for path in tmp_path.glob("builds/*/dataset/**/*.parquet")} == {1}
    assert run("clean", variant, "--all").code == 0
    assert made_by(recipe) == made_by(variant) == []
    shutil.rmtree(tmp_path / "builds/toy")
    assert made_by(variant) == []
    verify(tmp_path / "builds/twin/dataset", workers=1)


@pytest.mark.parametrize("can_link", [True, False])
def test_what_is_damaged_or_gone_in_the_other_store_is_made_afresh(tmp_path, monkeypatch, can_link):
    built = quick_build(write_recipe(tmp_path, words(60)))
    rotten = next(tmp_path.glob("builds/toy/stages/tokenized/*.arrow"))
    rotten.write_bytes(damaged := rotten.read_bytes()[::-1])
    next(tmp_path.glob("builds/toy/stages/shuffled_shards/*.parquet")).unlink()
    if not can_link:
        monkeypatch.setattr(os, "link", lambda *_: open(tmp_path))  # noqa: SIM115
    assert made_by(write_variant(tmp_path / "twin.yaml")) == ["tokenized", "shuffled_shards"]
    assert manifest_of(tmp_path / "builds/twin/dataset")["splits"] == manifest_of(built)["splits"]
    assert rotten.read_bytes() == damaged


@pytest.mark.slow
def test_reuse_names_any_store(tmp_path, run, s3_prefix, without_checks):
    without_checks.undo()
    quick_build(recipe := write_recipe(tmp_path, words(60), shards=1), s3_prefix)
    write_recipe(tmp_path, shards=1, pack={"length": 9})
    built = run("build", recipe, "--reuse", s3_prefix, "--workers", 1, "--json")
    stages = json.loads(built.out)["stages"]
    assert (stages["tokenized"], stages["packed"]["reused"]) == ({"made": 0, "reused": 1}, 0)
    assert "tokenized checks" not in built.err
    refused = run("build", recipe, "--reuse", tmp_path / "data")
    assert (refused.code, "is not a pretok store" in refused.err) == (2, True)


def test_a_variant_that_keeps_its_bases_name_is_not_released_over_it(tmp_path):
    write_recipe(tmp_path, words(5), release={"repo": "a/b"})
    variant = write_variant(tmp_path / "other/toy.yaml", "../recipe.yaml")
    with pytest.raises(PretokError, match="a repo of its own"):
        release_settings(Recipe.load(variant))


def test_a_linked_file_that_rots_is_made_afresh_and_not_linked_again(tmp_path):
    quick_build(write_recipe(tmp_path, words(300)))
    quick_build(write_variant(tmp_path / "v.yaml", pack={"length": 9}))
    (run,) = (tmp_path / "builds/toy/stages/tokenized").glob("*.arrow")
    times, content = run.stat(), bytearray(run.read_bytes())
    content[len(content) // 2] ^= 255
    run.write_bytes(content)
    os.utime(run, ns=(times.st_atime_ns, times.st_mtime_ns))
    variant = write_variant(tmp_path / "v.yaml", pack={"length": 10})
    with pytest.raises(PretokError, match="missing or damaged"):
        quick_build(variant)
    assert made_by(variant)[0] == "tokenized"


def test_a_mistake_in_a_base_names_that_file_too(tmp_path):
    write_recipe(tmp_path, words(5), pack={"lenght": 9})
    with pytest.raises(PretokError, match=r"may be in .*recipe\.yaml"):
        Recipe.load(write_variant(tmp_path / "v.yaml"))
