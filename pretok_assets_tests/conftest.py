"""Keep every library on this machine, apart from downloading a tokenizer by name."""

import gc
import os
import sys
import uuid
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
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


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto import backends
    from moto.server import ThreadedMotoServer

    # It lists its own package's folder for each request, which is half of a request's time.
    backends.list_of_moto_modules = partial(list, list(backends.list_of_moto_modules()))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3_prefix(s3_endpoint, monkeypatch):
    """An empty prefix in a new bucket on loopback, for this process and those that it starts."""
    import s3fs

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    s3fs.S3FileSystem.clear_instance_cache()
    s3fs.S3FileSystem().mkdir(bucket := f"bucket-{uuid.uuid4().hex}")
    yield f"s3://{bucket}/store"
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def without_checks():
    from pretok_assets_tests.toys import checks_left_out

    with checks_left_out() as patch:
        yield patch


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
