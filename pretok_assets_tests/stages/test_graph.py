"""Everything follows from the list of stages, and the code keeps to its own rules."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import dagster as dg
import pytest

import pretok_assets
from pretok_assets import Recipe
from pretok_assets.graph import STAGES, graph_of
from pretok_assets.pack import packed
from pretok_assets.read import sampled_subset
from pretok_assets.store.manifests import UnitWriter
from pretok_assets_tests import toys
from pretok_assets_tests.stages import short_texts
from pretok_assets_tests.toys import (
    Watcher,
    documents_of,
    manifest_of,
    pretok,
    quick_build,
    report_of,
    words,
    write_recipe,
)

SOURCE = Path(pretok_assets.__file__).parent


@pytest.mark.slow
def test_a_filter_takes_one_folder_and_one_line(tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "code" / SOURCE.name)
    shutil.copytree(Path(__file__).with_name("short_texts"), copy / "curate/short_texts")
    graph, line = (copy / "graph.py").read_text(), '    "mix.mixed",'
    (copy / "graph.py").write_text(graph.replace(line, f'    "curate.short_texts",\n{line}'))

    def command(*arguments):
        return pretok(*arguments, cwd=copy.parent)

    texts, store = words(60), tmp_path / "builds/toy"
    short = sorted(text for text in texts if len(text) < 10)
    recipe = write_recipe(tmp_path, texts, pack={"mode": "chunk"})
    built = json.loads(command("build", recipe, "--json").stdout)
    assert built["ledger"]["documents"] == {
        "read": 60,
        "short_text": len(short),
        "train": 60 - len(short),
    }
    assert min(map(len, documents_of(store / "dataset").values())) > 6
    assert f"| under ten characters | {len(short)} |" in (store / "dataset/README.md").read_text()
    assert "under ten characters" in report_of(store / "dataset")
    listed = command(
        "sql", recipe, "SELECT text, reason, evidence FROM dropped ORDER BY 1", "--json"
    )
    assert json.loads(listed.stdout) == [
        {"text": text, "reason": "short_text", "evidence": str(len(text))} for text in short
    ]
    with dg.DagsterInstance.from_config(str(store / ".dagster")) as instance:
        made = instance.get_latest_materialization_event(dg.AssetKey("mixed")).asset_materialization
    assert "short_texts" in {
        tag.rpartition("/")[2] for tag in made.tags if "input_data_version" in tag
    }

    before = set(store.glob("stages/short_texts/*"))
    refused = command("build", write_recipe(tmp_path, ["a"] * 100), "--workers", 1)
    assert "short_texts: the check few_short_texts failed" in refused.stderr
    assert manifest_of(store / "dataset")["build"] == built["build"]
    assert command("clean", recipe).returncode == 0
    left = set(store.glob("stages/short_texts/*"))
    assert (len(left), left & before) == (len(before), set())


@pytest.mark.usefixtures("without_checks")
def test_a_new_version_of_one_stage_redoes_that_stage_alone(tmp_path, monkeypatch):
    quick_build(recipe := write_recipe(tmp_path, words(50)))
    monkeypatch.setattr(packed, "STAGE", replace(packed.STAGE, version=packed.STAGE.version + 1))
    quick_build(recipe, watcher=(watcher := Watcher()))
    assert list(watcher.stage_tasks) == ["packed"]


def test_a_stage_that_a_recipe_does_not_want_is_no_asset_and_no_input(tmp_path, monkeypatch):
    unwanted = replace(short_texts.STAGE, is_wanted=lambda recipe: recipe.seed == 1)
    monkeypatch.setitem(sys.modules, "pretok_assets.short_texts", short_texts)
    monkeypatch.setattr("pretok_assets.graph.STAGES", (*STAGES[:2], "short_texts", *STAGES[2:]))
    monkeypatch.setattr(short_texts, "STAGE", unwanted)
    for seed in (0, 1):
        graph = graph_of(Recipe.load(write_recipe(tmp_path, seed=seed)))
        assert ("short_texts" in graph.stages) == bool(seed)
        assert ("short_texts" in graph.stages["mixed"].inputs) == bool(seed)


def test_a_ledger_item_that_no_stage_declares_is_not_dropped_in_silence(tmp_path, monkeypatch):
    def make(settings, piece, writer: UnitWriter):
        writer.count("documents", "mislaid", 1, "web")

    monkeypatch.setattr(sampled_subset, "STAGE", replace(sampled_subset.STAGE, make=make))
    with pytest.raises(LookupError, match="mislaid is not among the ledger items"):
        quick_build(write_recipe(tmp_path, words(5)))


def test_the_engine_knows_no_stage_by_name():
    code = "".join(path.read_text() for path in SOURCE.glob("engine/*.py"))
    assert re.findall("|".join(("raw_corpus", *toys.STAGES)), code) == []


def test_no_two_classes_share_a_name_and_dagsters_internals_are_left_alone():
    texts = [path.read_text() for path in SOURCE.rglob("*.py")]
    nodes = [node for text in texts for node in ast.walk(ast.parse(text))]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    del names["Settings"]  # each stage has its own
    assert [name for name, count in names.items() if count > 1] == []
    assert not any("dagster._" in text for text in texts)


@pytest.mark.slow
def test_a_build_leaves_the_callers_environment_as_it_was(tmp_path):
    write_recipe(tmp_path, words(20), tokenize={"tokenizer": "openai-community/gpt2"})
    script = (
        "import os; before = dict(os.environ); import pretok_assets\n"
        "pretok_assets.build('recipe.yaml', workers=1); print(os.environ.items() ^ before.items())"
    )
    environment = {k: v for k, v in os.environ.items() if k != "DAGSTER_DISABLE_TELEMETRY"}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cold")
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert printed.strip() == b"set()"
