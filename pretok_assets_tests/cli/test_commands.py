import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from pretok_assets_tests.toys import (
    GPT2,
    manifest_of,
    pretok,
    quick_build,
    rows_of,
    session_on,
    words,
    write_recipe,
)


def test_build_is_one_recorded_run_and_ends_with_a_line_that_loads_it(tmp_path, load_dataset):
    recipe = write_recipe(tmp_path, words(200), split={"test_fraction": 0.2}, output={"files": 3})
    result = pretok("build", recipe, env=os.environ | {"DAGSTER_HOME": str(tmp_path / "home")})
    assert result.returncode == 0, result.stderr
    assert "tokenized: 1 of 1 done" in result.stderr
    assert result.stderr.count("dataset: 1 of 1 done") == 1
    assert "\x1b" not in result.stderr
    assert "in train" in result.stdout
    assert re.search(r"^tokenized +1 +0$", result.stdout, re.MULTILINE)

    folder = tmp_path / "builds" / "toy" / "dataset"
    assert result.stdout.splitlines()[-1].endswith(f'load_dataset("{folder}")')
    for streaming in (False, True):
        loaded = load_dataset(str(folder), streaming=streaming)
        for split in ("train", "test"):
            expected = [{"input_ids": r, "idx": n} for n, r in enumerate(rows_of(folder, split))]
            assert list(loaded[split]) == expected

    (tmp_path / "data" / "more.jsonl.7z").write_text("")
    again = pretok("build", recipe, env=os.environ | {"DAGSTER_HOME": str(tmp_path / "home")})
    assert re.search(r"^tokenized +0 +1$", again.stdout, re.MULTILINE)
    assert "Passed over, as not corpus text: web: more.jsonl.7z" in again.stderr

    with dg.DagsterInstance.from_config(str(tmp_path / "home")) as instance:  # only the first run
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.SUCCESS]
        assert instance.get_materialized_partitions(dg.AssetKey("packed")) == {"0", "1"}


@pytest.mark.parametrize("streaming", [False, True])
def test_an_unsealed_folder_does_not_load(tmp_path, load_dataset, streaming):
    from pretok_assets_tests.toys import run_stages

    with session_on(write_recipe(tmp_path, words(50))) as session:
        run_stages(session)
    with pytest.raises(FileNotFoundError):
        load_dataset(session.context.folder.url, streaming=streaming)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_per_stage(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pretok_assets", "build", write_recipe(tmp_path, words(20))]
    environment, shown = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}, b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        while b"load_dataset" not in shown and b"Traceback" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    for stage in ("sampled_subset", "tokenized", "packed", "shuffled_shards", "train_test_split"):
        assert any(stage in line and "━" in line for line in shown.decode().splitlines())


@pytest.mark.slow
def test_the_demo_builds_real_text(tmp_path):
    result = pretok("demo", "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    printed = json.loads(result.stdout)
    assert printed["dataset"] == str(tmp_path / "builds" / "demo" / "dataset")
    assert printed["ledger"]["tokens"]["train"] > 1_000_000
    assert set(printed["ledger"]["sources"]) == {"code", "help"}


def test_a_script_needs_no_main_guard_and_workers_keep_spelled_eos_as_text(tmp_path):
    settings = {"tokenize": {"tokenizer": GPT2}, "pack": {"length": 10}}
    write_recipe(tmp_path, ["a<|endoftext|>b"], **settings)
    (tmp_path / "script.py").write_text(
        "import pretok_assets\nprint(pretok_assets.build('recipe.yaml', workers=2))\n"
    )
    folder = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert rows_of(folder.strip()) == [[64, 27, 91, 437, 1659, 5239, 91, 29, 65, 50256]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pack": {"lenght": 4}}, "pack.lenght"),
        ({"sources": [{"name": "web", "path": "nowhere/*.gz"}]}, "sources[0].path"),
        ({"tokenize": {"eos": "nope"}}, "tokenize.eos"),
        ({"checks": {"sql": [{"name": "x", "query": "FROM nope"}]}}, "checks.sql[0].query"),
        ({"schedule": {"cron": "daily at 3"}}, "schedule.cron"),
    ],
)
def test_a_wrong_recipe_exits_with_2_before_any_work(tmp_path, run, settings, message):
    result = run("build", write_recipe(tmp_path, words(9), **settings), "--workers", 1)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert not list(tmp_path.glob("builds/toy/stages/raw_corpus"))


def test_bad_input_or_a_failed_check_exits_with_1_in_a_few_lines(tmp_path, run):
    recipe = write_recipe(tmp_path, words(9), split={"test_fraction": 1e-9})
    result = run("build", recipe, "--workers", 1)
    assert (result.code, "the check test_not_empty failed" in result.err) == (1, True)

    (tmp_path / "data" / "\x1b[2J.jsonl").write_text("nonsense\n")
    result = run("build", recipe, "--workers", 1)
    assert result.code == 1
    assert result.err.startswith("web: \\x1b[2J.jsonl, line 1 is not valid JSON")
    assert len(result.err.splitlines()) == 2


def test_many_shards_are_all_recorded_as_made(tmp_path, run):
    assert run("build", write_recipe(tmp_path, words(9), shards=17), "--workers", 1).code == 0
    with dg.DagsterInstance.from_config(str(tmp_path / "builds/toy/.dagster")) as instance:
        assert len(instance.get_materialized_partitions(dg.AssetKey("packed"))) == 17


def test_a_source_that_has_gone_fails_a_recorded_run_with_exit_code_2(tmp_path, run):
    store = quick_build(recipe := write_recipe(tmp_path, words(9))).parent
    (tmp_path / "data").rename(tmp_path / "gone")
    result = run("build", recipe, "--workers", 1)
    assert (result.code, "sources[0].path" in result.err) == (2, True)
    with dg.DagsterInstance.from_config(str(store / ".dagster")) as instance:
        assert [run.is_failure for run in instance.get_runs()] == [True]


@pytest.mark.slow
def test_workers_do_not_import_a_script_that_has_a_standard_modules_name(tmp_path):
    write_recipe(tmp_path, words(9))
    (tmp_path / "tokenize.py").write_text("raise SystemExit('the script was run')")
    command = [Path(sys.executable).with_name("pretok"), "build", "recipe.yaml", "--workers", "2"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (built.returncode, "script" in built.stderr) == (0, False)


def test_looking_into_a_dataset(tmp_path, run):
    recipe = write_recipe(tmp_path, ["\x1b[31m[bold]red " * 30], tokenize={"tokenizer": GPT2})
    folder = quick_build(recipe)

    traced = run("trace", folder, "--idx", 1).out
    assert "source web, file part.jsonl, line 1, id part-0" in traced
    queried = run("sql", recipe, "SELECT text FROM sampled_subset").out
    for shown in (traced, queried):
        assert "\\x1b" in shown
        assert "\x1b" not in shown

    step = json.loads(run("trace", folder, "--step", 2, "--batch-size", 3, "--json").out)
    assert [row["idx"] for row in step] == [6, 7, 8]
    assert run("trace", folder, "--step", 2).code == 2
    assert run("sql", recipe, "SELEKT").code == 2

    verified = json.loads(run("verify", folder, "--workers", 1, "--json").out)
    assert "tokenized/matches_reference" in verified["not_run"]
    assert len(verified["checks"] + verified["not_run"]) == len(manifest_of(folder)["checks"])
    assert run("verify", tmp_path).code == 1


def test_help_imports_nothing_heavy():
    code = "import sys, pretok_assets.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dagster", "pyarrow", "numpy", "pydantic", "duckdb"} & set(loaded)


def test_workers_import_nothing_that_only_the_driver_needs():
    code = "import sys, pretok_assets.graph, pretok_assets.checking.verdicts; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dagster", "datasets", "transformers", "huggingface_hub"} & set(loaded)
