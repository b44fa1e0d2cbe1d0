"""An S3 store and a real Dask cluster, all on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from botocore.exceptions import NoCredentialsError
from distributed import LocalCluster

from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.errors import PretokError, explaining_os_errors
from pretok_assets.store.files import Store
from pretok_assets_tests.dask_cluster import ROOT, dask_cluster
from pretok_assets_tests.toys import (
    Watcher,
    contents_of,
    pretok,
    quick_build,
    wait_for,
    words,
    write_jsonl,
    write_recipe,
)


@pytest.fixture
def cluster(tmp_path):
    with dask_cluster(tmp_path) as cluster:
        yield cluster


def stored_contents(url):
    store = Store.at(url)
    return {n.removeprefix("dataset/"): store.read(n) for n in store.listing("dataset")}


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_a_local_builds_bytes(tmp_path, s3_prefix, cluster):
    address, workers = cluster.address, cluster.add_workers(2)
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


DRIVER = """
import sys
from functools import partial
from pathlib import Path
from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.errors import PretokError
from pretok_assets_tests.dask_cluster import scribble
try:
    with open_pool(None, sys.argv[1], Silent()) as pool:
        pool.run("endless", [partial(scribble, Path(sys.argv[2]))] * 100)
except PretokError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def driver(cluster, tmp_path):
    """Another process, whose endless task is writing to the file `scribbled`."""
    cluster.add_workers(1)
    command = [sys.executable, "-c", DRIVER, cluster.address, tmp_path / "scribbled"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            wait_for((tmp_path / "scribbled").exists)
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_a_killed_drivers_tasks_stop_and_leave_the_worker_to_the_next(cluster, driver, tmp_path):
    driver.kill()
    started = time.monotonic()
    with open_pool(None, cluster.address, Silent()) as pool:
        assert pool.run("next", [partial(abs, -n) for n in range(300)]) == list(range(300))
    assert time.monotonic() - started < 30
    size = (tmp_path / "scribbled").stat().st_size
    time.sleep(0.3)
    assert (tmp_path / "scribbled").stat().st_size == size


@pytest.mark.slow
@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_lost_scheduler_is_one_line(cluster, driver, end):
    cluster.scheduler.send_signal(end)
    (line,) = driver.communicate(timeout=60)[1].splitlines()
    assert line.startswith(f"Lost the Dask scheduler at {cluster.address}.")


@pytest.mark.slow
def test_a_run_says_that_it_waits_and_refuses_other_software_that_joins(cluster, tmp_path):
    def require_refusal(message):
        def join(note):
            notes.append(note)
            joined.extend(cluster.add_workers(1, first_on_path=tmp_path / "edited"))

        notes, joined, watcher = [], [], Watcher()
        watcher.note = join
        with (
            open_pool(None, cluster.address, watcher) as pool,
            pytest.raises(PretokError, match=message),
        ):
            pool.run("refused", [(tmp_path / "ran").touch] * 3)
        assert notes == [
            f"The Dask scheduler at {cluster.address} has no workers. Waiting for one to join."
        ]
        assert not (tmp_path / "ran").exists()
        cluster.remove(*joined)

    shutil.copytree(ROOT / "pretok_assets", tmp_path / "edited/pretok_assets")
    (tmp_path / "edited/pretok_assets/io/markers.py").write_text("")
    for library in (libraries := ("duckdb", "jinja2", "pyarrow", "tokenizers")):
        (about := tmp_path / f"edited/{library}-0.1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {library}\nVersion: 0.1\n")
    require_refusal(r"has pretok .* \(code " + "".join(f".*{name} 0.1 where" for name in libraries))

    (tmp_path / "edited/pretok_assets/engine/cluster_task.py").unlink()  # as in the first release
    require_refusal("has another pretok than this machine")
