"""Keep every library on this machine, apart from downloading a tokenizer by name."""

import os
from pathlib import Path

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

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """pretok's own cache starts cold. Downloaded tokenizers stay where the Hub client has them."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
    os.environ.setdefault("HF_HOME", str(usual))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
