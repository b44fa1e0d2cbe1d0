import json
import time

import pytest

from pretok_assets.store.files import Store
from pretok_assets.store.records import load_record, save_record


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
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
    now = pytest.approx(time.time(), abs=60)
    assert store.listing("a") == {
        "a/b": {"size": 7, "stamp": written.stamp, "time": now, "links": 1}
    }


def test_a_record_carries_its_version_and_reads_as_absent_once_altered(store):
    save_record(store, "record.json", {"rows": 12})
    assert json.loads(store.read("record.json"))["format_version"] == 1
    assert load_record(store, "record.json", dict) == {"rows": 12}
    store.write("record.json", store.read("record.json").replace(b'"rows":12', b'"rows":13'))
    assert load_record(store, "record.json", dict) is None
