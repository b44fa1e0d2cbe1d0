"""Real kills, dead workers and full disks: the same command then gives a clean run's bytes."""

import errno
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import cycle
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from pretok_assets import Loader, PretokError, build
from pretok_assets.store.files import Sink, Store
from pretok_assets.store.sealed import card_patterns
from pretok_assets_tests.toys import (
    Watcher,
    contents_of,
    pretok,
    quick_build,
    rows_of,
    wait_for,
    words,
    write_jsonl,
    write_recipe,
)


def rows_by_card(folder):
    """What `load_dataset` would read."""
    files = sorted(folder.glob(card_patterns(Store.at(folder))["train"]))
    return [row for file in files for row in pq.read_table(file)["input_ids"].to_pylist()]


def test_a_kill_at_any_file_loses_no_dataset_and_changes_no_byte(tmp_path):
    old = rows_of(folder := quick_build(write_recipe(tmp_path, words(40))))
    before, recipe = contents_of(folder), write_recipe(tmp_path, seed=1, output={"files": 2})
    clean = quick_build(recipe, tmp_path / "clean", watcher=(watcher := Watcher()))
    assert watcher.notes == []  # or else the reference engine stepped in for the one that users get
    command = [sys.executable, "-m", "pretok_assets_tests.killed_build", recipe]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    outcomes = []
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as builder:
        # Each unit is cut at each of its files before it is let through. If finished work were
        # not reused, eleven files at a time would never reach the end.
        for allowed, _ in zip(cycle(range(1, 12)), range(200), strict=False):
            print(allowed, file=builder.stdin, flush=True)
            outcomes.append(builder.stdout.readline().strip())
            assert rows_by_card(folder) in (old, rows_of(clean))
            assert [batch["input_ids"][0].tolist() for batch in Loader(folder, 1)] == rows_by_card(
                folder
            )
            if outcomes[-1] != "killed":
                break
    assert outcomes[-1] == "finished"
    assert len(outcomes) > 15
    assert contents_of(folder) == before | contents_of(clean)


@pytest.fixture
def slow_recipe(tmp_path):
    """Enough files that a build is still at work when the test strikes."""
    for number in range(40):
        write_jsonl(tmp_path / "data" / f"{number}.jsonl", words(600, number))
    return write_recipe(tmp_path, pack={"length": 64})


def start_build(recipe, stage):
    """A real build on two workers, once it has finished some of a stage."""
    command = [sys.executable, "-m", "pretok_assets", "build", recipe, "--workers", "2"]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: any(recipe.parent.glob(f"builds/toy/stages/{stage}/*.json")))
    return process, process.children(recursive=True)


def suspend_between_records(process, folder):
    """Suspend a build, unless it is writing to Dagster's databases, which would stay locked."""
    process.suspend()
    wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
    try:
        for path in folder.glob("builds/toy/.dagster/**/*.db"):
            with closing(sqlite3.connect(path, timeout=0)) as database:
                database.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        process.resume()
        return False
    return True


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("victim", ["parent", "worker", "ctrl-c"])
@pytest.mark.slow
def test_a_killed_process_leaves_no_worker_and_the_next_build_finishes(slow_recipe, victim):
    process, children = start_build(slow_recipe, "tokenized")
    workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
    assert len(workers) == 2
    target = workers[0] if victim == "worker" else process
    os.kill(target.pid, signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL)
    _, errors = process.communicate(timeout=120)
    wait_for(lambda: all(map(is_gone, children)))
    assert process.returncode == {"parent": -9, "worker": 1, "ctrl-c": 130}[victim]
    assert ("A worker process died" in errors) == (victim == "worker")
    assert "Traceback" not in errors

    resumed = quick_build(slow_recipe, watcher=(watcher := Watcher()))
    assert "sampled_subset" not in watcher.tasks
    assert contents_of(resumed) == contents_of(
        quick_build(slow_recipe, slow_recipe.parent / "clean")
    )


@pytest.mark.slow
def test_two_builds_on_one_store_take_turns(slow_recipe):
    first, _ = start_build(slow_recipe, "sampled_subset")
    wait_for(lambda: suspend_between_records(first, slow_recipe.parent))
    command = [sys.executable, "-m", "pretok_assets", "build", slow_recipe]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as second:
        notice = second.stderr.readline()
        first.resume()
        assert "Another run is writing" in notice
        assert second.stderr.read() == ""  # the first left it nothing to do
    first.communicate(timeout=120)
    assert (first.returncode, second.returncode) == (0, 0)
    assert pretok("verify", slow_recipe.parent / "builds" / "toy" / "dataset").returncode == 0


@pytest.mark.parametrize("room", [2_000, 15_000, 40_000])
@pytest.mark.usefixtures("without_checks")
def test_a_full_disk_is_a_clear_error_and_leaves_nothing_half_written(tmp_path, monkeypatch, room):
    recipe, write, used = write_recipe(tmp_path, words(100)), Sink.write, []

    def write_until_full(self, data):
        used.append(len(data))
        if sum(used) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(self, data)

    with monkeypatch.context() as patch:
        patch.setattr(Sink, "write", write_until_full)
        with pytest.raises(PretokError, match="No space left on device"):
            build(recipe, workers=1)
    assert not list(tmp_path.rglob("*partial"))
    assert contents_of(quick_build(recipe)) == contents_of(quick_build(recipe, tmp_path / "clean"))


@pytest.mark.slow
def test_no_room_for_dagsters_own_database_is_a_clear_error_too(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    recipe = write_recipe(tmp_path, words(9))
    result = pretok("build", recipe, "--workers", 1, preexec_fn=limit_file_size)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 2)
    assert "Is the disk full?" in result.stderr
    assert pretok("build", recipe, "--workers", 1).returncode == 0


def test_an_unforeseen_error_in_a_stage_ends_the_build_as_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("pretok_assets.engine.session.Session.make", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build(write_recipe(tmp_path, words(10)), workers=1)
