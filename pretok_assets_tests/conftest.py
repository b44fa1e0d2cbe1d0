"""Shared fixtures. No library may reach the network, except to download a tokenizer by name."""

import gc
import os
import shutil
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from pretok_assets_tests import s3

os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID=s3.KEY,
    AWS_SECRET_ACCESS_KEY=s3.SECRET,
    AWS_DEFAULT_REGION="us-east-1",
)
for name in ("DAGSTER_HOME", "PRETOK_RECIPE", "PRETOK_OUT", "PRETOK_WORKERS", "PRETOK_CLUSTER"):
    os.environ.pop(name, None)

gc.set_threshold(100_000)  # as the command does: the libraries hold a million objects
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """pretok's own cache starts cold. Downloaded tokenizers stay where the Hub client has them."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
    os.environ.setdefault("HF_HOME", str(usual))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def one_engine_for_stages():
    """A stage's task starts its own DuckDB, to give the memory back. That is a quarter of a toy
    build's time, so in this process each task gets only its own connection."""
    from pretok_assets.engine import relations

    start = cache(relations.start_engine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(relations, "start_engine", lambda *given: start(*given).cursor())
        yield


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    if not shutil.which("minio"):
        stop = pytest.fail if os.environ.get("PRETOK_TESTS_NEED_MINIO") else pytest.skip
        stop("`minio` is not on the PATH. conda-forge has it as `minio-server`.")
    with s3.minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def s3_prefix(s3_endpoint, monkeypatch):
    """An empty prefix in a new bucket on loopback, for this process and those that it starts."""
    import s3fs

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    s3fs.S3FileSystem.clear_instance_cache()
    yield f"s3://{s3.new_bucket(s3_endpoint)}/store"
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def s3_proxy(s3_endpoint, s3_prefix, monkeypatch):
    """The proxy through which `s3_prefix` is reached, if nothing has connected to it before."""
    with s3.proxy(s3_endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def without_checks():
    from pretok_assets_tests.toys import checks_left_out

    with checks_left_out() as patch:
        yield patch


@pytest.fixture
def renames(monkeypatch):
    """Functions to call with each path that a rename has just given to a file or a folder."""
    watchers = []

    def watched(rename):
        def call(path, target):
            moved = rename(path, target)
            for watch in watchers:
                watch(Path(target))
            return moved

        return call

    monkeypatch.setattr(Path, "replace", watched(Path.replace))
    monkeypatch.setattr(Path, "rename", watched(Path.rename))
    return watchers


@pytest.fixture
def run(capsys, monkeypatch):
    """The command line in this process. Gives its exit code and what it printed."""
    from pretok_assets.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["pretok", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return SimpleNamespace(code=stopped.value.code or 0, **capsys.readouterr()._asdict())

    return run


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    return partial(datasets.load_dataset, cache_dir=str(tmp_path / "datasets-cache"))
