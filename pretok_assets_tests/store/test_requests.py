"""What a store on S3 is asked, and what is said when it refuses."""

import errno
import resource
import signal
from collections import Counter

import pytest
import s3fs

from pretok_assets import PretokError
from pretok_assets.checking.verdicts import run_checks
from pretok_assets.io import drivers
from pretok_assets.store.files import Store
from pretok_assets.store.sealed import read_manifest
from pretok_assets_tests.s3 import Fault
from pretok_assets_tests.toys import (
    quick_build,
    rows_of,
    run_stages,
    session_on,
    words,
    write_jsonl,
    write_recipe,
)


def test_a_build_asks_for_each_table_only_a_few_times(tmp_path, s3_prefix, s3_proxy):
    for number in range(4):
        write_jsonl(tmp_path / "data" / f"{number}.jsonl", words(100, number))
    quick_build(write_recipe(tmp_path, split={"test_fraction": 0.1}), s3_prefix)
    of_stages = [request for request in s3_proxy.requests if "/stages/" in request.path]
    assert {request.method for request in of_stages} <= {"GET", "PUT", "DELETE"}
    reads = Counter(request.path for request in of_stages if request.method == "GET")
    tables = {path: count for path, count in reads.items() if path.endswith(".parquet")}
    # The rows' order is that stage's only file, so the published files are written from it too.
    assert {tables.pop(path) for path in list(tables) if "shuffled_shards" in path} == {4}
    assert not [path for path in reads if "shuffled_shards" in path and ".run-" in path]
    # `mixed` reads the table of documents too.
    assert {tables.pop(path) for path in list(tables) if ".documents-" in path} == {4}
    assert max(tables.values()) == 3
    assert max(count for path, count in reads.items() if "sampled_subset" in path) < 6


def test_the_call_that_is_printed_loads_the_dataset(
    tmp_path, s3_prefix, load_dataset, without_checks
):
    recipe = write_recipe(tmp_path, words(100), split={"test_fraction": 0.2})
    quick_build(recipe, s3_prefix)
    call = read_manifest(folder := Store(s3_prefix).child("dataset")).load_call(folder.url)
    loaded, local = eval(call, {"load_dataset": load_dataset}), quick_build(recipe)
    for split in ("train", "test"):
        assert list(loaded[split]["input_ids"]) == rows_of(local, split)


def test_a_unit_whose_upload_fails_gets_no_manifest(tmp_path, s3_prefix, s3_proxy):
    s3_proxy.fault = lambda request: (
        Fault(403, "AccessDenied") if ".index" in request.path else None
    )
    with pytest.raises(PermissionError, match=r"Cannot write .*run-0\.index"):
        quick_build(write_recipe(tmp_path, words(50)), s3_prefix)
    assert not [n for n in Store(s3_prefix).listing("stages/sampled_subset") if ".json" in n]


def test_a_damaged_table_is_noticed_as_it_is_fetched(tmp_path, s3_prefix):
    with session_on(write_recipe(tmp_path, words(50)), s3_prefix) as session:
        run_stages(session, until="sampled_subset")
        (name,) = (n for n in Store(s3_prefix).listing("stages") if "text_hashes" in n)
        Store(s3_prefix).write(name, b"damage")
        with pytest.raises(PretokError, match="is missing or damaged"):
            run_checks(session, "sampled_subset")
    assert Store(s3_prefix).read_if_present(name) is None


def test_a_large_file_goes_up_in_small_parts_and_gets_its_stamp(s3_prefix, s3_proxy, monkeypatch):
    monkeypatch.setattr(drivers, "_PART_BYTES", part := 5 * 2**20)
    written = (store := Store(s3_prefix)).write("a/large", bytes(3 * part))
    assert sum(request.bytes_up >= part for request in s3_proxy.requests) == 3
    assert store.listing("a")["a/large"]["stamp"] == written.stamp
    assert store.is_intact(written)


def test_a_listing_goes_on_past_its_first_page(s3_prefix):
    store, names = Store(s3_prefix), [f"a/{number:04}" for number in range(1001)]
    store.fs.pipe({store.path(name): b"" for name in [*names, "ab"]})
    assert list(store.listing("a")) == names


@pytest.mark.parametrize(
    ("verb", "attempt"),
    [
        ("read", lambda store: store.read("a/b")),
        ("write", lambda store: store.write("a/b", b"")),
        ("list", lambda store: store.listing("a/b")),
        ("delete", lambda store: store.remove(["a/b"])),
    ],
)
def test_a_refusal_names_the_object_and_the_operation(s3_prefix, monkeypatch, verb, attempt):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(PermissionError, match=f"^Cannot {verb} {s3_prefix}/a/b: .*signature"):
        attempt(Store(s3_prefix))


def test_without_credentials_a_public_store_is_read_and_a_write_says_why_not(
    tmp_path, s3_prefix, monkeypatch
):
    (store := Store(s3_prefix)).write("a", b"content")
    bucket = s3_prefix.split("/")[2]
    anyone = f'"Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::{bucket}/*"'
    policy = f'{{"Version": "2012-10-17", "Statement": [{{"Effect": "Allow", {anyone}}}]}}'
    store.fs.call_s3("put_bucket_policy", Bucket=bucket, Policy=policy)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    s3fs.S3FileSystem.clear_instance_cache()
    drivers.connect_once.cache_clear()
    assert store.read("a") == b"content"
    with pytest.raises(PermissionError, match=r"Cannot write .*No AWS credentials were found"):
        store.write("a", b"")


@pytest.mark.parametrize("size", [200, 10**6])
def test_a_disk_that_takes_no_more_is_named_with_the_file(tmp_path, size):
    """A limit on a file's size stands in for a full disk."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match=f"^Cannot write {tmp_path}/a/b: File too large") as error:
            Store.at(tmp_path).write("a/b", bytes(size))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert error.value.errno == errno.EFBIG
    assert list((tmp_path / "a").iterdir()) == []
