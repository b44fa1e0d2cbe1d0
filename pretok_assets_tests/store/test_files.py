import json
import threading

import pytest
from botocore.exceptions import EndpointConnectionError

from pretok_assets.store.files import Store
from pretok_assets.store.lock import is_locked, lock
from pretok_assets.store.records import load_record, save_record


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr("pretok_assets.store.lock.HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr("pretok_assets.store.lock.LEASE_SECONDS", 3)
    return Store.at(tmp_path if request.param == "disk" else request.getfixturevalue("s3_prefix"))


def test_an_interrupted_write_leaves_the_old_file(store):
    store.write("a/[b]*", b"old")

    def interrupted():
        with store.create("a/[b]*") as sink:
            sink.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert list(store.listing("a")) == ["a/[b]*"]
    assert store.read("a/[b]*") == b"old"


def test_a_listing_gives_the_stamp_that_writing_gave(store):
    written = store.write("a/b", b"content")
    assert store.listing("a") == {"a/b": {"size": 7, "stamp": written.stamp, "links": 1}}


def test_a_record_carries_its_version_and_reads_as_absent_once_altered(store):
    save_record(store, "record.json", {"rows": 12})
    assert json.loads(store.read("record.json"))["format_version"] == 1
    assert load_record(store, "record.json", dict) == {"rows": 12}
    store.write("record.json", store.read("record.json").replace(b'"rows":12', b'"rows":13'))
    assert load_record(store, "record.json", dict) is None


def test_a_second_writer_waits_for_the_first(store):
    events, waiting = [], threading.Event()

    def second():
        with lock(store, waiting.set):
            events.append("second in")

    with lock(store, lambda: events.append("first waited")):
        (thread := threading.Thread(target=second)).start()
        assert waiting.wait(30)
        assert is_locked(store)
        events.append("first out")
    thread.join()
    assert events == ["first out", "second in"]
    assert not is_locked(store)


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_lease_outlives_a_lost_connection_and_is_released_only_by_its_owner(store, monkeypatch):
    def disconnected(*_):
        failed.set()
        raise EndpointConnectionError(endpoint_url="loopback")

    failed = threading.Event()
    with lock(store, lambda: None):
        with monkeypatch.context() as patch:
            patch.setattr(store.fs, "pipe_file", disconnected)
            assert failed.wait(30)
        assert is_locked(store)
        monkeypatch.setattr(store.fs, "pipe_file", disconnected)
        failed.clear()
        assert failed.wait(30)
        store.write(".pretok-lock", b"usurper")
    assert store.read(".pretok-lock") == b"usurper"


def test_the_lock_of_a_killed_run_is_taken_over(store):
    store.write(".pretok-lock", b"an owner that no longer beats")
    with lock(store, lambda: None):
        assert is_locked(store)
