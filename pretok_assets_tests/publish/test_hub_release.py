"""From raw text to the stand-in Hub and back, through the command and through the asset alone."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest

from pretok_assets import build_definitions
from pretok_assets.store.dataset import CARD, MANIFEST, PLACEHOLDER_CARD
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.publish.hub_repos import Refusal
from pretok_assets_tests.publish.hub_routes import READ_TOKEN, TOKEN
from pretok_assets_tests.publish.test_hub import REPO, files_of, hub, load, on_main

__all__ = ["hub"]

FAILING_CHECK = {"sql": [{"name": "no_first_row", "query": "FROM spans WHERE idx = 0"}]}


@pytest.fixture
def pretok(hub, run):
    return lambda *arguments: run(*arguments, "--workers", 1)


def write_recipe(tmp_path, **settings):
    usual = {"release": {"repo": REPO}, "output": {"files": 4}, "split": {"test_fraction": 0.2}}
    texts = None if (tmp_path / "data").exists() else toys.words(60)
    return toys.write_recipe(tmp_path, texts, **usual | settings)


def materialize_alone(recipe):
    """What stopped `hub_release`, run as the UI runs one selected asset; None if nothing did."""
    definitions = build_definitions(recipe, workers=1)
    result = dg.materialize(
        list(definitions.assets),
        selection=[dg.AssetKey(["toy", "hub_release"])],
        resources=definitions.resources,
        raise_on_error=False,
    )
    failures = result.get_step_failure_events()
    assert result.success == (not failures)
    return failures[0].step_failure_data.user_failure_data.description if failures else None


def flip_a_bit(path):
    """Keeping the file's size and modification time."""
    content, times = bytearray(path.read_bytes()), path.stat()
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def test_a_release_loads_verifies_and_repeats_as_nothing(hub, pretok, tmp_path):
    recipe, folder = write_recipe(tmp_path), tmp_path / "builds/toy/dataset"
    foretold = pretok("release", recipe, "--dry-run")
    assert (foretold.code, hub.repos) == (0, {})
    listed = {line[4:] for line in foretold.out.splitlines() if line.startswith("add ")}
    assert listed == toys.contents_of(folder).keys()

    released = pretok("release", recipe, "--json")
    assert released.code == 0, released.err
    assert on_main(hub) == toys.contents_of(folder)
    assert hub.repos[REPO].private
    tag = json.loads(released.out)["tag"]
    assert load() == load(tag, streaming=False) == toys.rows_of(folder)
    verified = pretok("verify", f"hf://datasets/{REPO}")
    assert verified.code == 0, verified.err

    before = hub.state()
    assert f"Nothing had changed. Released as {tag}" in pretok("release", recipe).out
    assert hub.state() == before


@pytest.mark.usefixtures("without_checks")
def test_verify_finds_a_file_that_was_swapped_on_the_hub(hub, pretok, tmp_path):
    folder = toys.quick_build(recipe := write_recipe(tmp_path))
    assert materialize_alone(recipe) is None
    first, second = (str(path.relative_to(folder)) for path in toys.files_of(folder)[:2])
    (tag,) = hub.repos[REPO].tags
    hub.repos[REPO].push({first: (folder / second).read_bytes()})
    verified = pretok("verify", f"hf://datasets/{REPO}")
    assert verified.code == 1
    assert first in verified.err
    assert pretok("verify", f"hf://datasets/{REPO}@{tag}").code == 0


@pytest.mark.parametrize("token", ["", READ_TOKEN])
def test_missing_access_stops_the_command_before_it_builds(
    hub, pretok, tmp_path, monkeypatch, token
):
    monkeypatch.setenv("HF_TOKEN", token)
    refused = pretok("release", write_recipe(tmp_path))
    assert (refused.code, hub.repos) == (1, {})
    assert "hf auth login" in refused.err
    assert not (tmp_path / "builds").exists()


def test_a_failed_check_stops_the_command_and_then_the_asset_alone(hub, pretok, tmp_path):
    toys.quick_build(write_recipe(tmp_path))
    recipe = write_recipe(tmp_path, checks=FAILING_CHECK)
    refused = pretok("release", recipe)
    assert refused.code == 1
    for message in (refused.err, materialize_alone(recipe)):
        assert "no_first_row" in message
    assert not hub.repos


@pytest.mark.parametrize(
    ("pattern", "harm", "named"),
    [
        ("data/*/train/000/000003.parquet", flip_a_bit, "000003.parquet (shard 1)"),
        ("data/*/train/000/000000.parquet", Path.unlink, "000000.parquet (shard 0)"),
        ("data/*/provenance/train-00001.parquet", flip_a_bit, "train-00001.parquet (shard 1)"),
        (MANIFEST, flip_a_bit, MANIFEST),
        (CARD, flip_a_bit, CARD),
    ],
)
@pytest.mark.usefixtures("without_checks")
def test_an_altered_file_stops_the_asset_and_the_command(
    hub, pretok, tmp_path, pattern, harm, named
):
    recipe = write_recipe(tmp_path)
    (path,) = toys.quick_build(recipe).glob(pattern)
    harm(path)
    assert named in materialize_alone(recipe)
    for options in ([], ["--dry-run"]):
        refused = pretok("release", recipe, *options)
        assert refused.code == 1
        assert named in refused.err
    assert not hub.repos


def lose_a_shard(tmp_path):
    with toys.session_on(tmp_path / "recipe.yaml") as session:
        manifest, *_ = session.state["train_test_split"].current[1].manifests
    (tmp_path / f"builds/toy/stages/train_test_split/{manifest.fingerprint}.json").unlink()


CHANGES = {
    "train_test_split is missing or stale in shard 1": lose_a_shard,
    "mixed is missing or stale in shard": lambda path: write_recipe(path, pack={"length": 9}),
    "dataset is missing or stale": lambda path: write_recipe(path, card={"license": "mit"}),
    "part.jsonl was changed": lambda path: toys.write_jsonl(path / "data/part.jsonl", ["a"] * 9),
    "more.jsonl was added": lambda path: toys.write_jsonl(path / "data/more.jsonl", ["a b"]),
}


@pytest.mark.parametrize("expected", CHANGES)
@pytest.mark.usefixtures("without_checks")
def test_a_stale_dataset_stops_the_asset_alone(hub, tmp_path, expected):
    toys.quick_build(recipe := write_recipe(tmp_path))
    CHANGES[expected](tmp_path)
    assert expected in materialize_alone(recipe)
    assert not hub.repos


@pytest.mark.usefixtures("without_checks")
def test_the_command_rebuilds_what_is_stale_and_the_old_tag_still_loads(hub, pretok, tmp_path):
    folder = toys.quick_build(recipe := write_recipe(tmp_path))
    assert materialize_alone(recipe) is None
    (old_tag,), old_rows = hub.repos[REPO].tags, toys.rows_of(folder)
    toys.write_jsonl(tmp_path / "data/more.jsonl", toys.words(10, seed=1))
    assert pretok("release", recipe).code == 0
    assert on_main(hub) == toys.newest_of(folder)
    assert load(old_tag) == old_rows != toys.rows_of(folder) == load()


def test_an_edited_card_stops_the_asset_and_the_command_until_it_is_told(
    hub, pretok, tmp_path, without_checks
):
    folder = toys.quick_build(recipe := write_recipe(tmp_path))
    assert materialize_alone(recipe) is None
    hub.repos[REPO].push({CARD: (folder / CARD).read_bytes() + b"Cite us."})
    before = hub.state()
    assert "--overwrite-card" in materialize_alone(recipe)
    assert (pretok("release", recipe).code, hub.state()) == (1, before)
    assert pretok("release", recipe, "--overwrite-card").code == 0
    assert on_main(hub) == toys.contents_of(folder)


@pytest.mark.slow
def test_a_killed_release_resumes_without_sending_a_file_again(hub, pretok, tmp_path):
    folder = toys.quick_build(recipe := write_recipe(tmp_path, output={"files": 30}))
    command = [sys.executable, "-m", "pretok_assets", "release", recipe, "--workers", "1"]
    hub.inject("put", lambda: process.kill(), skip=22, after=True)
    with subprocess.Popen(command) as process:
        assert process.wait(timeout=300) == -signal.SIGKILL
    assert on_main(hub) == {CARD: PLACEHOLDER_CARD.encode()}
    assert pretok("release", recipe).code == 0
    assert on_main(hub) == toys.contents_of(folder)
    assert len(hub.uploads) == len(list(folder.rglob("*.parquet")))


@pytest.mark.slow
def test_a_release_streams_from_an_s3_store(hub, pretok, tmp_path, s3_prefix, without_checks):
    recipe = write_recipe(tmp_path, shards=1, output={"files": 2}, split={})
    released = pretok("release", recipe, "--out", f"{s3_prefix}/toy")
    assert released.code == 0, released.err
    assert on_main(hub) == files_of(Store.at(f"{s3_prefix}/toy/dataset"))
    assert len(load()) == json.loads(on_main(hub)[MANIFEST])["splits"]["train"]["rows"] > 0


def dump(database):
    """As text: in the file itself, a page can end in the middle of a secret."""
    with closing(sqlite3.connect(database)) as connection:
        return "".join(connection.iterdump()).encode()


@pytest.mark.usefixtures("without_checks")
def test_the_token_stays_out_of_everything_and_local_paths_out_of_the_hub(hub, pretok, tmp_path):
    recipe = write_recipe(
        tmp_path,
        sources=[{"name": "web", "path": str(tmp_path / "data")}],
        tokenize={"tokenizer": str(tmp_path / "toy.json")},
    )
    hub.inject("commit", Refusal(500, f"Bad header: Bearer {TOKEN}"))
    hub.inject("commit", Refusal(403, f"Bad header: Bearer {TOKEN}"), skip=1)
    failed, released = pretok("release", recipe), pretok("release", recipe)
    assert (failed.code, released.code) == (1, 0)
    assert "Bad header" in failed.err

    database = {str(path): dump(path) for path in tmp_path.glob("builds/toy/.dagster/**/*.db")}
    assert any(b"Bad header" in content for content in database.values())
    output = (failed.out + failed.err + released.out + released.err).encode()
    public = on_main(hub) | {"the output": output}
    # Dagster's own page says where the dataset is, but not where the sources are.
    for secret, places in [
        (TOKEN, public | database),
        (str(tmp_path), public),
        (str(tmp_path / "data"), database),
    ]:
        assert [name for name, content in places.items() if secret.encode() in content] == []


@pytest.mark.usefixtures("without_checks")
def test_a_card_swapped_after_the_gate_is_not_published(hub, tmp_path, monkeypatch):
    from pretok_assets.publish import release

    folder, gate = toys.quick_build(recipe := write_recipe(tmp_path)), release.require_releasable

    def swap_after_the_gate(*arguments):
        seal = gate(*arguments)
        (folder / CARD).write_bytes((folder / CARD).read_bytes() + b"Unchecked words.")
        return seal

    monkeypatch.setattr(release, "require_releasable", swap_after_the_gate)
    assert "README.md is missing or damaged" in materialize_alone(recipe)
    assert not hub.repos


@pytest.mark.usefixtures("without_checks")
def test_a_chain_goes_on_from_a_release_and_gives_the_bytes_of_its_folder(
    hub, pretok, tmp_path, run
):
    folder = toys.quick_build(write_recipe(tmp_path))
    second = write_recipe(tmp_path, continue_from={"dataset": str(folder), "rows": 10})
    assert pretok("release", second).code == 0
    places = folder, f"hf://datasets/{REPO}"
    local, remote = (
        toys.quick_build(
            write_recipe(tmp_path, continue_from={"dataset": str(place), "rows": 10}),
            tmp_path / str(n),
        )
        for n, place in enumerate(places)
    )
    assert toys.published(local) == toys.published(remote)
    assert toys.manifest_of(remote)["ledger"]["tokens"]["seen"] == 160
    assert json.loads(run("diff", *places, "--json").out)["same_rows"] == len(toys.rows_of(folder))
