"""Sources and the loader against a stand-in Hub that limits requests and redirects to storage."""

import json
import os
import subprocess
import sys
import threading

import pytest
from huggingface_hub import close_session, constants

from pretok_assets import Loader
from pretok_assets.errors import PretokError
from pretok_assets.io import http, retries
from pretok_assets.store.fetching import fetch
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.loader.conftest import sealed
from pretok_assets_tests.loader.test_faults import rows_in
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import listed, names, sliced_records
from pretok_assets_tests.sources.servers import Server, serving
from pretok_assets_tests.sources.test_remote import DOCS, FILES, HUB, read, server, waits

__all__ = ["sealed", "server", "waits"]

LIMITED = (429, {"RateLimit": '"resolvers";r=0;t=25'})


@pytest.fixture
def storage(server):
    close_session()
    with serving(Server()) as server.storage:
        yield server.storage
    assert not any(headers["Authorization"] for _, headers in server.storage.requests)


@pytest.fixture(params=["source", "loader"])
def open_reader(request, server, storage, sealed):
    """Gives a function that lists, which gives one that reads it all and checks what it got."""

    def source():
        server.commit({"a.parquet": corpus.parquet(corpus.table(DOCS), row_group_size=2)})
        (file,) = listed(HUB).files
        return lambda: read(file) == DOCS

    def loader():
        server.commit(toys.contents_of(sealed))
        opened = Loader(HUB, 1)
        return lambda: rows_in(opened) == toys.rows_of(sealed)

    return {"source": source, "loader": loader}[request.param]


def resolves(server):
    return [path for path, _ in server.requests if "/resolve/" in path]


def test_a_file_is_resolved_once_however_often_it_is_read(server, storage, open_reader):
    reads_right = open_reader()
    assert reads_right()
    assert reads_right()
    assert len(resolves(server)) == len(set(resolves(server))) < len(storage.requests) / 3
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer hf_testing"}


def test_the_slices_of_a_file_share_its_address(server, storage):
    server.commit({"a.jsonl": FILES["a.jsonl"]})
    parts, found = sliced_records(HUB, 50_000)
    assert [record.text.decode() for record in found] == DOCS
    assert len(resolves(server)) == 1 < len(parts)


def test_an_address_that_expires_is_resolved_again_without_a_wait(server, storage, waits):
    server.commit({"a.parquet": FILES["d.parquet"]})
    (file,) = listed(HUB).files
    storage.faults = [None, None, storage.signed.clear]
    assert read(file) == read(file) == DOCS
    assert (len(resolves(server)), waits) == (2, [])


def test_both_readers_outlast_their_addresses(storage, waits, open_reader):
    reads_right = open_reader()
    assert reads_right()
    storage.signed.clear()
    assert reads_right()
    assert not waits


def test_storage_that_signs_for_get_alone_can_be_read(server, storage):
    folder = Store(f"{HUB}@{server.commit({'a': b'0123456789'})}")
    storage.faults = [403]
    assert fetch(folder, "a", 2, 5) == b"234"


def test_storage_that_always_refuses_is_an_error_without_the_signature(storage, waits, open_reader):
    reads_right = open_reader()
    storage.faults = [403] * 100
    with pytest.raises(PretokError, match="HTTP 403") as caught:
        reads_right()
    assert "secret" not in str(caught.value)
    assert not waits


def test_the_address_of_a_branch_is_not_kept(server, storage):
    for content in (b"old", b"new"):
        server.commit({"a": content})
        assert fetch(Store(HUB), "a") == content


def test_the_rate_limit_is_waited_out_as_told(server, waits, open_reader, caplog, monkeypatch):
    monkeypatch.setattr(retries, "sleep", lambda s: (waits.append(s), server.faults.clear()))
    server.faults = [LIMITED] * 100
    reads_right = open_reader()
    server.faults = [LIMITED] * 100
    assert reads_right()
    assert waits == [26, 26]
    assert "Waiting 26 s" in caplog.text


def test_a_listing_goes_on_from_the_page_that_was_refused(server, waits):
    server.commit(files := {f"{n}.txt": b"a" for n in range(9)})
    server.entries_per_page, server.faults = 1, [None, *[None, LIMITED] * 8]
    assert names(HUB) == list(files)
    assert (waits, len(server.requests)) == ([26] * 8, 18)


def test_a_next_page_on_another_host_is_not_sent_the_token(server, storage):
    storage.commits = server.commits
    server.commit(files := {"a.txt": b"a", "b.txt": b"b"})
    server.entries_per_page, server.url = 1, storage.url
    assert names(HUB) == list(files)
    assert [headers["Authorization"] for _, headers in storage.requests] == [None]


@pytest.mark.parametrize("before", [0, 1], ids=["revision", "tree"])
def test_a_listing_that_falls_silent_is_asked_for_again(server, waits, monkeypatch, before):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.5)
    server.commit({"a.txt": b"a"})
    is_over = threading.Event()
    server.faults = [*[None] * before, lambda: is_over.wait(10)]
    assert (names(HUB), waits[:1]) == (["a.txt"], [0.5])
    is_over.set()


@pytest.mark.parametrize(
    "refusal",
    [
        (401, {"X-Error-Code": "GatedRepo"}),
        (403, {"X-Error-Code": "GatedRepo"}),
        (403, {"X-Error-Message": "Please enable access to public gated repositories in your ..."}),
    ],
)
def test_a_gated_dataset_is_explained(server, waits, open_reader, refusal):
    for attempt in (open_reader(), open_reader):
        server.faults = [refusal] * 100
        with pytest.raises(
            PretokError, match=r"is gated\. Ask for access .* gated repositories\.$"
        ):
            attempt()
    assert not waits


def test_nothing_is_asked_in_offline_mode(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(PretokError, match="HF_HUB_OFFLINE is set"):
        listed(HUB)
    assert not server.requests


def test_the_loader_needs_no_client_beyond_the_hubs_own(server, storage, sealed):
    server.commit(toys.contents_of(sealed))
    server.faults = [None, "drop"]
    program = f"""
import sys
sys.modules["requests"] = None
from pretok_assets import Loader
print([row for batch in Loader({HUB!r}, 1) for row in batch["input_ids"].tolist()])"""
    variables = os.environ | {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=variables)
    assert json.loads(printed) == toys.rows_of(sealed)
