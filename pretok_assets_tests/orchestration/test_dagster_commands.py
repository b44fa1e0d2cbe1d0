"""Dagster's own commands, on `workspace.yaml` and on a team's module."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pretok_assets_tests.browser import PATIENCE_SECONDS
from pretok_assets_tests.orchestration.location import write_corpus
from pretok_assets_tests.orchestration.server import serving
from pretok_assets_tests.toys import contents_of

pytestmark = pytest.mark.ui
CHECKOUT = Path(__file__).parents[2]
TEAM_MODULE = """
import dagster as dg
from pretok_assets import build_definitions

defs = dg.Definitions.merge(build_definitions("a/recipe.yaml"), build_definitions("b/recipe.yaml"))
"""


@pytest.fixture
def environment(tmp_path):
    return {
        "PRETOK_RECIPE": str(write_corpus(tmp_path / "a")),
        "PRETOK_OUT": str(tmp_path / "out"),
        "PRETOK_WORKERS": "1",
        "DAGSTER_HOME": str(tmp_path),
    }


def dagster(command, cwd, environment):
    arguments = [sys.executable, "-m", "dagster", *command.split()]
    options = {"cwd": cwd, "env": os.environ | environment, "timeout": PATIENCE_SECONDS}
    return subprocess.run(arguments, **options).returncode


def test_materializing_a_range_gives_the_same_bytes(tmp_path, environment, built_once):
    command = "asset materialize -m pretok_assets.definitions --select * --partition-range 0...1"
    assert dagster(command, tmp_path, environment) == 0
    assert contents_of(tmp_path / "out/dataset") == contents_of(built_once / "builds/toy/dataset")


def test_a_teams_location_runs_a_process_for_each_step(tmp_path, environment):
    write_corpus(tmp_path / "b", name="other", shards=3)
    (tmp_path / "team.py").write_text(TEAM_MODULE)
    command = "asset materialize -f team.py --select +other/sampled_subset --partition-range 0...2"
    assert dagster(command, tmp_path, environment) == 0
    assert len(list(tmp_path.glob("b/builds/other/stages/sampled_subset/*.json"))) == 6


def test_the_workspace_validates_and_serves(tmp_path, environment):
    assert dagster("definitions validate -w workspace.yaml", CHECKOUT, environment) == 0
    arguments = ("dev", "-w", "workspace.yaml")
    with serving("dagster", *arguments, home=tmp_path, cwd=CHECKOUT, **environment) as server:
        assert (
            server.ask("{ assetNodes { groupName } }")["assetNodes"] == [{"groupName": "toy"}] * 8
        )
