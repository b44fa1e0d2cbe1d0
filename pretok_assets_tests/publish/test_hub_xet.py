"""Publishing through Xet, the client's default: the real hf_xet, with a `local://` store."""

import hashlib
from pathlib import Path

import pytest
from huggingface_hub import constants

from pretok_assets.publish.hub import publishing
from pretok_assets.store.dataset import CARD, PLACEHOLDER_CARD, data_path
from pretok_assets_tests.publish.hub_repos import Refusal
from pretok_assets_tests.publish.test_hub import (
    REPO,
    A,
    B,
    files_of,
    hub,
    load,
    on_main,
    refusal,
    release,
    rows_of,
    seal,
)

__all__ = ["hub"]


@pytest.fixture
def xet(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_XET_TELEMETRY_ENABLED", "0")
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_MAX_ATTEMPTS", "0")
    hf_xet = pytest.importorskip("hf_xet")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    hub.xet_store = f"local://{tmp_path}/xet"

    def take_from_the_store():
        """The files on disk only give the names under which the store keeps their content."""
        paths = list(tmp_path.glob("*/data/**/*.parquet"))
        group = hf_xet.XetSession().new_download_stream_group(endpoint=hub.xet_store)
        for path, named in zip(paths, hf_xet.hash_files(list(map(str, paths))), strict=True):
            stream = group.download_stream(hf_xet.XetFileInfo(named.hash, named.file_size))
            hub.objects[hashlib.sha256(path.read_bytes()).hexdigest()] = b"".join(stream)

    hub.inject("commit", take_from_the_store, skip=1)
    return hub


def test_a_release_through_xet_reads_back(xet, tmp_path):
    release(folder := seal(tmp_path, A))
    assert on_main(xet) == files_of(folder)
    assert load() == rows_of(A, 3)
    assert (xet.requests["xet_token"], xet.requests["batch"]) == (1, 0)


def test_a_403_is_a_matter_of_permission_and_is_not_tried_again(xet, tmp_path):
    xet.inject("xet_token", Refusal(403), times=100)
    said = refusal(seal(tmp_path, A))
    assert "the Hub answered 403 (Forbidden).\nThe token lacks permission" in said
    assert "100 GB" in said
    assert "Network" not in said
    assert (xet.requests["xet_token"], xet.waits) == (1, [])


def test_a_refusal_by_the_storage_itself_is_not_tried_again(xet, tmp_path):
    xet.xet_store = f"{xet.url}/nowhere"
    assert "the Hub answered 404" in refusal(seal(tmp_path, A))
    assert not xet.waits


@pytest.mark.parametrize(("status", "seconds"), [(429, 60), (503, 1)])
def test_a_passing_fault_under_xet_is_waited_out(xet, tmp_path, status, seconds):
    xet.inject("xet_token", Refusal(status))
    release(folder := seal(tmp_path, A))
    assert (on_main(xet), xet.waits) == (files_of(folder), [seconds])


def test_a_file_altered_before_xet_reads_it_is_not_committed(xet, tmp_path):
    path = Path((folder := seal(tmp_path, A)).path(name := data_path(A, "train", 1)))
    xet.inject("xet_token", lambda: path.write_bytes(path.read_bytes()[::-1]))
    assert f"{name} is missing or damaged" in refusal(folder)
    assert on_main(xet) == {CARD: PLACEHOLDER_CARD.encode()}


@pytest.mark.parametrize("private", [True, False])
def test_a_private_release_that_outgrows_a_free_account_is_foretold(
    hub, tmp_path, monkeypatch, private
):
    def warnings(folder):
        notes = []
        release(folder, private=private, note=notes.append)
        return sum(f"{REPO} is private" in note and "100 GB" in note for note in notes)

    first, second = seal(tmp_path, A), seal(tmp_path, B)
    monkeypatch.setattr(publishing, "FREE_PRIVATE_BYTES", sum(map(len, files_of(first).values())))
    assert [warnings(folder) for folder in (first, second, second)] == [0, private, 0]
