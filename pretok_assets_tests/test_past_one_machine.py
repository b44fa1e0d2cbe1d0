"""An S3 store and a real Dask cluster, all on loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import pytest
from botocore.exceptions import NoCredentialsError
from distributed import LocalCluster

from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.errors import PretokError, explaining_os_errors
from pretok_assets.store.files import Store
from pretok_assets_tests.toys import (
    contents_of,
    pretok,
    quick_build,
    wait_for,
    words,
    write_jsonl,
    write_recipe,
)


def stored_contents(url):
    store = Store.at(url)
    return {n.removeprefix("dataset/"): store.read(n) for n in store.listing("dataset")}


@pytest.fixture
def cluster(tmp_path, s3_prefix):
    """A scheduler's address, and its two workers."""
    from distributed import Client

    with ExitStack() as stack:

        def start(*arguments):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", str(contact)]
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        contact, loopback = tmp_path / "scheduler.json", ["--dashboard-address", "127.0.0.1:0"]
        start("scheduler", "--port", "0", *loopback)
        workers = [start("worker", "--nthreads", "1", "--no-nanny", *loopback) for _ in range(2)]
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_a_local_builds_bytes(tmp_path, s3_prefix, cluster):
    address, workers = cluster
    for number in range(12):
        write_jsonl(tmp_path / "data" / f"{number}.jsonl", words(300, number))
    recipe = write_recipe(tmp_path, split={"test_fraction": 0.1}, pack={"length": 16})
    arguments = ["build", recipe, "--out", s3_prefix, "--cluster", address]
    with subprocess.Popen([sys.executable, "-m", "pretok_assets", *arguments]) as build:
        wait_for(lambda: Store(s3_prefix).listing("stages/tokenized") or build.poll() is not None)
        workers[0].kill()
        assert build.poll() is None
    assert build.returncode == 0
    assert stored_contents(s3_prefix) == contents_of(quick_build(recipe))


@pytest.mark.slow
def test_every_reading_command_works_on_s3(tmp_path, s3_prefix, run):
    recipe, out = write_recipe(tmp_path, ["a b c d e f g"]), ("--out", s3_prefix)
    quick_build(recipe, s3_prefix)
    sql = "SELECT t.input_ids = p.input_ids AS same FROM train_test_split t, packed p"
    assert json.loads(run("sql", recipe, sql, *out, "--json").out) == [{"same": True}]
    assert "a b c d e f g" in run("trace", f"{s3_prefix}/dataset", "--idx", 0).out
    assert run("clean", recipe, *out, "--all").code == 0
    assert Store(s3_prefix).listing("stages") == {}
    assert run("verify", f"{s3_prefix}/dataset", "--workers", 1).code == 0


def test_a_missing_bucket_or_scheduler_is_a_clear_error(tmp_path, s3_prefix):
    recipe = write_recipe(tmp_path, words(9))
    for flags, cause in [
        (["--out", "s3://no-such-bucket/store"], "bucket does not exist"),
        (["--cluster", "nonsense://127.0.0.1:1"], "Cannot reach a Dask scheduler"),
    ]:
        result = pretok("build", recipe, *flags)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
        assert "Traceback" not in result.stderr


def test_missing_credentials_are_a_clear_error():
    with pytest.raises(PretokError, match="Unable to locate credentials"), explaining_os_errors():
        raise NoCredentialsError


def test_a_task_that_keeps_killing_its_worker_is_a_clear_error():
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=1, scheduler_kwargs={"allowed_failures": 0, "dashboard": False}, **on_loopback
        ) as one,
        pytest.raises(PretokError, match="more memory for each Dask worker"),
        open_pool(None, one.scheduler_address, Silent()) as pool,
    ):
        pool.run("fatal", [partial(os._exit, 1)])
