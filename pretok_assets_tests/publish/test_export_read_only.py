"""An export needs no permission to write to the store."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import fsspec
import pytest

from pretok_assets.dataset.seal import RECORD
from pretok_assets.errors import PretokError
from pretok_assets.publish.export import exporting
from pretok_assets.store.files import PARTIAL
from pretok_assets_tests import s3, toys
from pretok_assets_tests.publish.test_export_layouts import run_export

OWN_CHECK = {"sql": [{"name": "has_rows", "query": "FROM train_test_split WHERE false"}]}
# Permissions do not bind root until it gives up this capability.
AS_ANYONE = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    recipe = toys.write_recipe(folder, toys.words(30), shards=1, checks=OWN_CHECK)
    toys.quick_build(recipe)
    run_export(recipe, "llmc", folder / "expected")
    return recipe


@pytest.fixture
def copy(recipe, tmp_path):
    """Its files have new stamps, which a run would like to save."""
    return shutil.copytree(recipe.parent / "builds/toy", tmp_path / "store")


@pytest.fixture(params=["disk", "s3"])
def read_only(request, copy):
    """Gives a way to run commands on the copy as it then is, without permission to write."""

    @contextmanager
    def commands():
        out, environment = copy, {}
        if request.param == "s3":
            fsspec.filesystem("s3").put(str(copy), out := bucket, recursive=True)
            environment = s3.read_only_environment(os.environ["AWS_ENDPOINT_URL"])

        def run(*arguments):
            command = [*AS_ANYONE, sys.executable, "-m", "pretok_assets", *arguments, "--out", out]
            env = os.environ | environment
            return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)

        subprocess.run(["chmod", "-R", "a-w", copy], check=True)
        try:
            yield run
        finally:
            subprocess.run(["chmod", "-R", "u+w", copy], check=True)

    bucket = request.getfixturevalue("s3_prefix") if request.param == "s3" else None
    return commands


def tokens_in(folder):
    return {name: content for name, content in toys.contents_of(folder).items() if ".bin" in name}


def test_a_built_and_checked_store_is_exported(recipe, copy, read_only, tmp_path):
    (copy / f"stages/.of-a-live-run{PARTIAL}").touch()
    with read_only() as run:
        done = run("export", recipe, "--format", "llmc", "--to", tmp_path / "to", "--workers", "1")
    assert done.returncode == 0, done.stderr
    assert tokens_in(tmp_path / "to") == tokens_in(recipe.parent / "expected") != {}


def test_what_would_have_to_write_says_so(recipe, copy, read_only, tmp_path):
    shutil.rmtree(copy / "stages/checks")
    with read_only() as run:
        export = run(
            "export", recipe, "--format", "llmc", "--to", tmp_path / "to", "--workers", "1"
        )
        clean = run("clean", recipe)
    assert (export.returncode, clean.returncode) == (1, 1)
    assert "is read-only, and is not fully built and checked" in export.stderr
    assert "needs permission to write" in clean.stderr
    assert "Traceback" not in export.stderr + clean.stderr
    assert not (tmp_path / "to").exists()


def test_an_export_is_not_finished_if_a_build_overtakes_it(recipe, copy, tmp_path, monkeypatch):
    def overtaken(*arguments, write=exporting._write_parts):
        (copy / RECORD).unlink()  # the first thing that a new seal does
        return write(*arguments)

    monkeypatch.setattr(exporting, "_write_parts", overtaken)
    with pytest.raises(PretokError, match=r"A build changed .* during the export"):
        run_export(recipe, "llmc", tmp_path / "to", out=copy)
    assert not (tmp_path / "to").exists()
