"""The loader reads the stand-in Hub with a trainer's `huggingface_hub`, which uses `requests`."""

import json
from pathlib import Path

import pytest

from pretok_assets import Loader
from pretok_assets_tests import toys
from pretok_assets_tests.interop.environments import run_in
from pretok_assets_tests.sources.test_hub_reading import (
    HUB,
    resolves,
    sealed,
    server,
    storage,
    waits,
)

__all__ = ["sealed", "server", "storage", "waits"]
pytestmark = pytest.mark.interop


def test_an_older_client_keeps_each_address_until_it_expires(server, storage, sealed, tmp_path):
    server.commit(toys.contents_of(sealed))
    server.faults = [None, (429, {"RateLimit": '"resolvers";r=0;t=0'})]
    storage.faults = [*[None] * 12, storage.signed.clear]
    script = Path(__file__).with_name("loading.py")
    variables = {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": "0"}
    found = json.loads(run_in("trainer", script, "plain", HUB, folder=tmp_path, **variables))
    assert found == [step["input_ids"].tolist() for step in Loader(sealed, 6, rank=1, world_size=2)]
    assert len(resolves(server)) < len(storage.requests) / 2
