"""What reading a remote source costs in requests and bytes, and what its failures say."""

import errno
import io
import json
import random
import re
import tempfile
import threading
from collections import Counter

import pyarrow as pa
import pytest
import s3fs

from pretok_assets import sources
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.io import bucket, drivers, retries, storage
from pretok_assets.read.pieces import divide
from pretok_assets.read.reading import PieceReader
from pretok_assets.sources.formats import parquet, parquet_copy, rows
from pretok_assets.store.sizes import Sizes
from pretok_assets_tests import s3
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import LIMIT, jsonl, listed, recipe, texts
from pretok_assets_tests.sources.servers import Server, serving

NOISE = [random.Random(n).randbytes(5000).hex() for n in range(300)]
"""3 MB that Parquet's default codec cannot shrink."""


@pytest.fixture
def put(s3_endpoint, s3_prefix, s3_proxy):
    """Stores a file without the proxy, and gives its address. No content removes it."""
    fs = s3fs.S3FileSystem(endpoint_url=s3_endpoint, key=s3.KEY, secret=s3.SECRET)

    def put(name, content):
        url = f"{s3_prefix}/{name}"
        fs.rm_file(url) if content is None else fs.pipe_file(url, content)
        return url

    return put


def listed_piece(url, proxy, **settings):
    piece = sources.Piece("web", "all", listed(url, **settings).files)
    proxy.requests.clear()
    return piece


def read(piece, **settings):
    reader = PieceReader(recipe("unused", **settings).sources[0], LIMIT, None, Sizes(), print)
    return [record.text.decode() for *_, record in reader.read(piece, {})]


def downloaded(proxy):
    return sum(request.bytes_down for request in proxy.requests)


def test_small_files_cost_one_request_each_and_overlap(put, s3_prefix, s3_proxy):
    put("a.jsonl", jsonl("a"))
    put("b.jsonl.gz", corpus.COMPRESS[".gz"](jsonl("b")))
    put("c.parquet", corpus.parquet(corpus.table(["c"])))
    put("d.arrow", corpus.arrow(corpus.table(["d"])))
    piece, together = listed_piece(s3_prefix, s3_proxy), threading.Barrier(4, timeout=30)

    def wait_for_the_others(request):
        together.wait()

    s3_proxy.fault = wait_for_the_others
    assert read(piece) == list("abcd")
    assert [request.method for request in s3_proxy.requests] == ["GET"] * 4
    assert not together.broken


@pytest.mark.parametrize("row_group_size", [10, 1000])
def test_parquet_is_downloaded_once(put, s3_proxy, monkeypatch, row_group_size):
    monkeypatch.setattr(parquet_copy, "HEAD_BYTES", 2_000_000)
    monkeypatch.setattr(rows, "BATCH_BYTES", 100_000)
    options = {"row_group_size": row_group_size, "write_batch_size": 10, "data_page_size": 50_000}
    content = corpus.parquet(pa.table({"text": NOISE, "id": range(300)}), **options)
    assert read(listed_piece(put("a.parquet", content), s3_proxy)) == NOISE
    assert downloaded(s3_proxy) < len(content) + 100_000
    assert len(s3_proxy.requests) <= 4


def test_the_start_of_a_large_row_group_is_read_without_the_rest(put, s3_proxy, monkeypatch):
    monkeypatch.setattr(parquet_copy, "HEAD_BYTES", 1_500_000)
    monkeypatch.setattr(rows, "BATCH_BYTES", 100_000)
    options = {"row_group_size": 1000, "write_batch_size": 10, "data_page_size": 50_000}
    content = corpus.parquet(corpus.table(NOISE), use_dictionary=False, **options)
    (file,) = listed_piece(url := put("a.parquet", content), s3_proxy).files
    head, share = sources.read_head(file, recipe(url).sources[0], LIMIT, 100_000)
    assert ([record.text.decode() for record in head], share) == (NOISE[:10], 10 / 300)
    assert downloaded(s3_proxy) < 1_800_000


def test_large_unwanted_columns_are_not_downloaded(put, s3_proxy):
    table = pa.table({"id": range(300), "html": NOISE, "text": [text[:100] for text in NOISE]})
    assert 100 * len(NOISE[0]) > parquet_copy.GAP_BYTES
    url = put("a.parquet", corpus.parquet(table, row_group_size=100))
    assert read(listed_piece(url, s3_proxy)) == table["text"].to_pylist()
    assert downloaded(s3_proxy) < 150_000


def test_slices_of_parquet_are_numbered_from_one_reading_of_its_footer(put, s3_proxy):
    url = put("a.parquet", content := corpus.parquet(corpus.table(NOISE), row_group_size=100))
    files = listed_piece(url, s3_proxy).files
    pieces = list(divide(recipe(url), files, Sizes(slice_bytes=500_000)))
    assert [(p.part.first_ordinal, p.part.first_line) for p in pieces] == [
        (n, n + 1) for n in (0, 100, 200)
    ]
    assert len(s3_proxy.requests) == 1
    assert [text for piece in pieces for text in read(piece)] == NOISE
    assert downloaded(s3_proxy) < len(content) + 300_000


def test_a_slice_of_json_lines_downloads_little_beyond_itself(put, s3_proxy):
    (file,) = listed_piece(url := put("a.jsonl", jsonl(*NOISE)), s3_proxy).files
    found = list(sources.read(file, recipe(url).sources[0], LIMIT, sources.Slice(10**6, 1_100_000)))
    assert [record.text.decode() for record in found] == NOISE[100:110]
    assert downloaded(s3_proxy) <= 100_001 + 2 * bucket.UNEXPECTED_BYTES


@pytest.mark.parametrize(
    ("before", "after"),
    [(jsonl("a"), jsonl("b")), (jsonl("a"), None), (b"", jsonl("b"))],
    ids=["changed", "removed", "filled"],
)
def test_a_changed_file_is_never_read_or_skipped(put, s3_proxy, before, after):
    piece = listed_piece(put("a.jsonl", before), s3_proxy)
    put("a.jsonl", after)
    with pytest.raises(PretokError, match=r"web: a.jsonl .*changed or removed during the build"):
        read(piece, on_bad_file="skip")


def test_a_large_file_that_changes_while_it_is_read_is_noticed(put, s3_proxy, monkeypatch):
    monkeypatch.setattr(bucket, "MAX_REQUEST_BYTES", 1_000_000)
    (file,) = listed_piece(url := put("a.jsonl", jsonl(*NOISE)), s3_proxy).files
    records = sources.read(file, recipe(url).sources[0], LIMIT)
    next(records)
    put("a.jsonl", jsonl(*reversed(NOISE)))
    with pytest.raises(PretokError, match="changed or removed"):
        list(records)
    assert [request.status for request in s3_proxy.requests] == [206, 206]


def test_a_download_that_breaks_off_is_tried_again(put, s3_proxy, monkeypatch):
    piece, answer, made = (
        listed_piece(put("a.txt", b"whole"), s3_proxy),
        s3._Relay.answer,
        Counter(),
    )

    def cut_once(relay, status, headers, content):
        made["answers"] += 1
        relay.close_connection = made["answers"] == 1
        answer(relay, status, headers, content[:2] if relay.close_connection else content)

    monkeypatch.setattr(s3._Relay, "answer", cut_once)
    monkeypatch.setattr(retries, "sleep", lambda seconds: None)
    assert (read(piece), made["answers"]) == (["whole"], 2)


def test_an_error_names_the_operation_the_bucket_and_the_key(put, s3_proxy):
    piece = listed_piece(url := put("a.jsonl", jsonl("a")), s3_proxy)
    s3_proxy.fault = lambda request: s3.Fault(403, "AccessDenied")
    with pytest.raises(PretokError, match=rf"reading {url} failed \(AccessDenied: \w+\)\.$"):
        read(piece, on_bad_file="skip")


def test_without_credentials_a_public_bucket_is_read_and_a_private_one_says_why_not(
    put, s3_endpoint, s3_proxy, monkeypatch, tmp_path
):
    name = (url := put("a.jsonl", jsonl("a"))).split("/")[2]
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(variable, str(tmp_path / "none"))
    assert drivers.is_anonymous(drivers.connect(url)[0])
    assert s3_proxy.requests == []
    with pytest.raises(RecipeError, match=rf"looking up {url} failed .* No AWS credentials were"):
        listed(url)
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {"Version": "2012-10-17", "Statement": [rule | {"Resource": f"arn:aws:s3:::{name}/*"}]}
    owner = s3fs.S3FileSystem(endpoint_url=s3_endpoint, key=s3.KEY, secret=s3.SECRET)
    owner.call_s3("put_bucket_policy", Bucket=name, Policy=json.dumps(policy))
    assert texts(url) == ["a"]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_web_server_is_asked_only_for_the_wanted_columns(has_ranges):
    table = pa.table({"id": range(300), "html": NOISE, "text": [text[:100] for text in NOISE]})
    with serving(Server()) as server:
        server.files["/a.parquet"] = content = corpus.parquet(table, row_group_size=100)
        server.has_ranges = has_ranges
        piece = listed_piece(f"{server.url}/a.parquet", server)
        assert read(piece) == table["text"].to_pylist()
    spans = [re.findall(r"\d+", h["Range"]) for _, h in server.requests if "Range" in h]
    assert sum(int((*span, len(content))[1]) - int(span[0]) for span in spans) < 150_000


def test_a_line_is_read_on_past_the_end_of_the_range_that_was_asked_for():
    with serving(Server()) as server:
        server.files["/a.jsonl"] = jsonl(*NOISE[:3])
        (file,) = listed_piece(url := f"{server.url}/a.jsonl", server).files
        found = list(sources.read(file, recipe(url).sources[0], LIMIT, sources.Slice(0, 15_000)))
    assert [record.text.decode() for record in found] == NOISE[:2]
    assert [h["Range"] for _, h in server.requests if "Range" in h] == [
        "bytes=0-14999",
        "bytes=15000-",
    ]


def test_reading_on_past_the_expected_end_takes_ever_larger_steps(put, s3_proxy, monkeypatch):
    monkeypatch.setattr(bucket, "UNEXPECTED_BYTES", 30_000)
    (file,) = listed_piece(put("a.jsonl", content := jsonl(*NOISE)), s3_proxy).files
    with bucket.Bucket().open(file.url, file.size, file.version) as stream:
        storage.expect(stream, 0)
        assert b"".join(iter(lambda: stream.read(4096), b"")) == content
    assert len(s3_proxy.requests) < 10


def test_a_full_temporary_folder_is_named(put, s3_proxy, monkeypatch):
    monkeypatch.setattr(parquet, "TemporaryFile", lambda prefix: FullDisk())
    piece = listed_piece(put("a.parquet", corpus.parquet(corpus.table(NOISE))), s3_proxy)
    with pytest.raises(PretokError, match=rf"(?s)folder {tempfile.gettempdir()} is full.*TMPDIR"):
        read(piece, on_bad_file="skip")


class FullDisk(io.BytesIO):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")
