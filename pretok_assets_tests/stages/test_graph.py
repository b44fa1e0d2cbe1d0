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
from pretok_assets.graph import STAGES
from pretok_assets.pack import packed
from pretok_assets.read import sampled_subset
from pretok_assets.store.manifests import UnitWriter
from pretok_assets_tests.orchestration.location import write_corpus
from pretok_assets_tests.toys import Watcher, manifest_of, pretok, quick_build, words, write_recipe

SOURCE = Path(pretok_assets.__file__).parent


@pytest.mark.slow
def test_a_stage_with_two_inputs_takes_one_module_and_one_line(tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "code" / SOURCE.name)
    shutil.copy(Path(__file__).with_name("audit_stage.py"), copy / "stages/audit.py")
    graph = (copy / "graph.py").read_text()
    (copy / "graph.py").write_text(graph.replace('    "packed",', '    "audit",\n    "packed",'))

    def command(*arguments):
        return pretok(*arguments, cwd=copy.parent)

    recipe, store = write_corpus(tmp_path), tmp_path / "builds/toy"
    built = json.loads(command("build", recipe, "--json").stdout)
    assert built["stages"]["audit"] == {"made": 2, "reused": 0}
    assert built["ledger"]["documents"]["audited"] == 72
    assert "| seen by the audit | 72 |" in (store / "dataset/README.md").read_text()
    assert json.loads(
        command("sql", recipe, "SELECT sum(texts) AS n FROM audit", "--json").stdout
    ) == [{"n": 72}]
    with dg.DagsterInstance.from_config(str(store / ".dagster")) as instance:
        made = instance.get_latest_materialization_event(dg.AssetKey("audit")).asset_materialization
    read = {tag.rpartition("/")[2] for tag in made.tags if "input_data_version" in tag}
    assert read == {"sampled_subset", "tokenized"}

    before = set(store.glob("stages/audit/*"))
    refused = command("build", write_recipe(tmp_path, tokenize={"min_tokens": 9}), "--workers", 1)
    assert "audit: the check none_lost failed" in refused.stderr
    assert manifest_of(store / "dataset")["build"] == built["build"]
    assert command("clean", recipe).returncode == 0
    left = set(store.glob("stages/audit/*"))
    assert (len(left), left & before) == (len(before), set())


def test_a_new_version_of_one_stage_redoes_that_stage_alone(tmp_path, monkeypatch):
    quick_build(recipe := write_recipe(tmp_path, words(50)))
    monkeypatch.setattr(packed, "STAGE", replace(packed.STAGE, version=2))
    quick_build(recipe, watcher=(watcher := Watcher()))
    assert list(watcher.stage_tasks) == ["packed"]


def test_a_stage_that_a_recipe_does_not_want_is_no_asset_and_no_input(tmp_path, monkeypatch):
    from pretok_assets_tests.stages import audit_stage

    unwanted = replace(audit_stage.STAGE, is_wanted=lambda recipe: recipe.seed == 1)
    reader = replace(packed.STAGE, inputs={**packed.STAGE.inputs, "audit": "all shards"})
    monkeypatch.setitem(sys.modules, "pretok_assets.stages.audit", audit_stage)
    monkeypatch.setattr("pretok_assets.graph.STAGES", (*STAGES[:2], "audit", *STAGES[2:]))
    monkeypatch.setattr(audit_stage, "STAGE", unwanted)
    monkeypatch.setattr(packed, "STAGE", reader)
    for seed in (0, 1):
        quick_build(write_recipe(tmp_path, words(50), seed=seed), watcher=(watcher := Watcher()))
        assert ("audit" in watcher.tasks) == bool(seed)


def test_a_ledger_item_that_no_stage_declares_is_not_dropped_in_silence(tmp_path, monkeypatch):
    def make(settings, piece, writer: UnitWriter):
        writer.count("documents", "mislaid", 1, "web")

    monkeypatch.setattr(sampled_subset, "STAGE", replace(sampled_subset.STAGE, make=make))
    with pytest.raises(LookupError, match="mislaid is not among the ledger items"):
        quick_build(write_recipe(tmp_path, words(5)))


def test_the_engine_knows_no_stage_by_name():
    code = "".join(path.read_text() for path in SOURCE.glob("engine/*.py"))
    assert re.findall("|".join(("raw_corpus", *STAGES)), code) == []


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
