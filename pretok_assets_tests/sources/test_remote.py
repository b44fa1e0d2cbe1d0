"""Web servers, the Hub and S3, all on loopback."""

import random

import fsspec
import pytest
from huggingface_hub import constants

from pretok_assets import Loader, sources, verify
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.io import retries
from pretok_assets_tests import toys
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import jsonl, listed, names, sliced_records, texts, write
from pretok_assets_tests.sources.servers import REPO, Server, serving

DOCS = [random.Random(n).randbytes(10_000).hex() for n in range(20)]
FILES = {
    "a.jsonl": jsonl(*DOCS),
    "b.jsonl.gz": corpus.COMPRESS[".gz"](jsonl(*DOCS)),
    "c.jsonl.zst": corpus.COMPRESS[".zst"](jsonl(*DOCS)),
    "d.parquet": corpus.parquet(corpus.table(DOCS)),
    "e.arrow": corpus.arrow(corpus.table(DOCS)),
}
HUB = f"hf://datasets/{REPO}"


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(retries, "sleep", seconds.append)
    return seconds


@pytest.fixture
def server(monkeypatch, waits):
    with serving(Server()) as running:
        running.files = {f"/{name}": content for name, content in FILES.items()}
        monkeypatch.setattr(constants, "ENDPOINT", running.url)
        template = running.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setenv("HF_TOKEN", "hf_testing")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield running


def read(file):
    source = corpus.recipe("unused").sources[0]
    return [record.text.decode() for record in sources.read(file, source, corpus.LIMIT)]


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_a_download_outlasts_passing_faults(server, waits, name, has_ranges):
    server.has_ranges, server.faults = has_ranges, [503]
    (file,) = listed(f"{server.url}/{name}").files
    server.faults = [429, "drop", 502, "drop"]
    assert read(file) == DOCS
    assert not server.faults
    assert waits[:2] == [8, 8]


def test_a_stream_takes_one_request_and_resumes_where_it_broke(server):
    (file,) = listed(f"{server.url}/b.jsonl.gz").files
    server.requests, server.faults = [], ["drop"]
    assert read(file) == DOCS
    first, second = (headers["Range"] for _, headers in server.requests)
    assert first is None
    assert 0 < int(second.removeprefix("bytes=").rstrip("-")) <= file.size // 2


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("stamp", ["ETag", "Last-Modified", "size"])
def test_a_download_never_resumes_into_another_version(server, stamp, has_ranges):
    def replace_file():
        server.files["/a.jsonl"] = jsonl(*reversed(DOCS), *["more"] * (stamp == "size"))
        server.stamps = {} if stamp == "size" else {stamp: "new"}

    server.has_ranges, server.stamps = has_ranges, {} if stamp == "size" else {stamp: "old"}
    (file,) = listed(f"{server.url}/a.jsonl").files
    server.faults = ["drop", replace_file]
    with pytest.raises(PretokError, match=r"web: a\.jsonl .* changed on the server"):
        read(file)
    assert server.requests[-1][1]["If-Range"] == (None if stamp == "size" else "old")


def test_a_download_is_of_the_version_that_was_listed(server):
    (file,) = listed(f"{server.url}/a.jsonl").files
    server.files["/a.jsonl"] = jsonl(*reversed(DOCS))
    with pytest.raises(PretokError, match="changed on the server"):
        read(file)


def test_a_download_whose_end_nothing_marks_cannot_break_off_unnoticed(server):
    server.has_ranges = server.has_lengths = False
    server.files["/a.jsonl"] = jsonl("a", "b")
    url = f"{server.url}/a.jsonl"
    assert texts(url) == ["a", "b"]
    for faults in ([None, "drop"], [None, None, "drop"]):  # half of it is its first line
        server.faults = faults
        with pytest.raises(PretokError, match="or a download broke off"):
            texts(url)


@pytest.mark.parametrize("name", ["a.jsonl", "d.parquet"])
def test_a_file_is_sliced_only_where_the_server_has_ranges(server, name):
    _, found = sliced_records(f"{server.url}/{name}", 100_000)
    assert [record.text.decode() for record in found] == DOCS
    server.has_ranges = False
    assert sliced_records(f"{server.url}/{name}", 100_000) == ([], [])


def test_files_of_no_size_or_of_unknown_size_are_read(server):
    server.files["/empty.jsonl"] = b""
    assert texts(f"{server.url}/empty.jsonl") == []
    server.has_ranges = server.has_lengths = False
    assert texts(f"{server.url}/b.jsonl.gz") == DOCS


def test_a_changed_file_is_noticed(server):
    (file,) = listed(f"{server.url}/a.jsonl").files
    sources.require_unchanged(file)
    server.files["/a.jsonl"] = jsonl(*reversed(DOCS))
    with pytest.raises(PretokError, match=r"web: a\.jsonl was changed"):
        sources.require_unchanged(file)


@pytest.mark.parametrize("stamps", [{"ETag": "1-2"}, {"Last-Modified": "Monday"}, {}], ids=str)
def test_another_address_is_another_version_but_a_renewed_signature_is_not(server, stamps):
    server.stamps = stamps
    server.files |= {"/v1/train.jsonl": jsonl("a"), "/v2/train.jsonl": jsonl("b")}

    def version(url):
        (file,) = listed(url).files
        sources.require_unchanged(file)
        return file.version

    url = f"{server.url}/v1/train.jsonl"
    assert version(url) != version(url.replace("/v1/", "/v2/"))
    assert version(url) == version(url.replace("//", "//user:secret@"))
    assert (version(f"{url}?key=1") == version(f"{url}?key=2")) == ("ETag" in stamps)


@pytest.mark.parametrize(("fault", "exit_code"), [(403, 2), (404, 2), (500, 1)])
def test_no_credential_reaches_a_name_or_an_error(server, tmp_path, fault, exit_code):
    url = server.url.replace("//", "//user:secret@") + "/a.jsonl?signature=secret"
    (file,) = listed(url).files
    assert (file.name, read(file)) == ("a.jsonl", DOCS)
    assert server.requests[-1][1]["Authorization"].startswith("Basic ")
    server.faults = [fault] * 100
    urls = write(tmp_path / "urls.txt", url)
    for attempt, code in [
        (lambda: listed(url), exit_code),
        (lambda: listed(urls=urls), exit_code),
        (lambda: read(file), 1),
    ]:
        with pytest.raises(PretokError, match=r"a\.jsonl") as caught:
            attempt()
        assert caught.value.exit_code == code
        error = caught.value
        while error:
            assert "secret" not in repr(error)
            error = error.__context__


def test_a_remote_list_names_files_whatever_its_order(server):
    server.files |= {"/x/part.jsonl": jsonl("x"), "/y/part.jsonl": jsonl("y")}
    lines = [f"{server.url}/{path}" for path in ("y/part.jsonl", "b.jsonl.gz", "x/part.jsonl")]
    for order in (lines, lines[::-1]):
        server.files["/urls.txt"] = "\n".join(order).encode()
        files = listed(urls=f"{server.url}/urls.txt").files
        assert [file.stable_name for file in files] == ["0/b", "0/x/part", "0/y/part"]
    assert texts(urls=f"{server.url}/urls.txt") == [*DOCS, "x", "y"]


@pytest.mark.parametrize("key", ["urls", "path"])
def test_only_the_files_that_file_fraction_chooses_are_asked_about(server, tmp_path, key):
    server.files = {f"/{n}.txt": b"a" for n in range(1000)}
    urls = [server.url + path for path in server.files]
    where = {key: urls if key == "path" else write(tmp_path / "list", "\n".join(urls))}
    chosen = names(**where, file_fraction=0.01)
    assert (len(chosen), sorted(path[1:] for path, _ in server.requests)) == (10, chosen)
    del server.files[f"/{chosen[0]}"]
    with pytest.raises(RecipeError, match=rf"{key}.*/{chosen[0]}: there is no such file"):
        listed(**where, file_fraction=0.01)


def test_a_busy_server_is_tried_for_ten_minutes(server, waits):
    server.faults = [(503, {})] * 30 + [(502, {})] + [(503, {})] * 30
    assert texts(f"{server.url}/a.jsonl") == DOCS
    for status, seconds in ((503, range(590, 610)), (502, range(20))):
        server.faults, waits[:] = [(status, {})] * 200, []
        with pytest.raises(PretokError, match=f"HTTP {status}"):
            listed(f"{server.url}/a.jsonl")
        assert int(sum(waits)) in seconds


def test_a_remote_list_cannot_name_a_local_file(server, tmp_path):
    server.files["/urls.txt"] = write(tmp_path / "a.txt", "private").as_uri().encode()
    with pytest.raises(
        RecipeError, match=r"sources\[0\]\.urls: .* line 1 is not the URL of a remote"
    ):
        listed(urls=f"{server.url}/urls.txt")


def test_a_hub_dataset_is_pinned_and_versioned_by_content(server):
    first = server.commit({"README.md": b"", "data/a b.jsonl": jsonl("a"), "data/c.txt": b"c"})
    server.faults = [429]
    before = listed(HUB)
    server.commit({"data/a b.jsonl": jsonl("a"), "data/c.txt": b"changed"})
    after = listed(HUB)
    assert before.passed_over == ("web: README.md",)
    assert [read(file) for file in before.files] == [["a"], ["c"]]
    assert [a.version == b.version for a, b in zip(before.files, after.files, strict=True)] == [
        True,
        False,
    ]
    assert texts(f"{HUB}@{first}/**/*.txt") == ["c"]
    assert texts(f"{HUB}/data/c.txt") == ["changed"]
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer hf_testing"}


def test_hub_splits_come_from_the_card_or_else_from_names(server):
    files = {"en/one.txt": b"1", "en/two.txt": b"2", "fr/un.txt": b"3"}
    english = [{"split": "train", "path": "en/one*"}, {"split": "held", "path": ["en/two.txt"]}]
    configs = [
        {"config_name": "en", "data_files": english},
        {"config_name": "fr", "data_files": "fr/*"},
    ]
    server.commit(files, configs)
    assert names(f"{HUB}/en", split="held") == ["two.txt"]
    assert names(f"{HUB}/fr") == ["un.txt"]
    with pytest.raises(RecipeError, match=r"several configurations \(en, fr\)"):
        listed(HUB, split="train")
    server.commit({"data/train-00000-of-00001.txt": b"", "data/extra-00000-of-00001.txt": b""})
    assert names(HUB, split="extra") == ["data/extra-00000-of-00001.txt"]
    with pytest.raises(RecipeError, match=r"\.split: .* several splits \(extra, train\)"):
        listed(HUB)
    server.commit({"prose.txt": b"", "unit-test.txt": b""})
    assert names(HUB) == ["prose.txt", "unit-test.txt"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("hf://datasets/owner/other", "hf auth login"),
        (f"{HUB}@nowhere", "Check its name and revision"),
        (f"{HUB}/*.csv", "matches no files"),
        ("hf://owner/corpus", "it should read hf://datasets/"),
    ],
)
def test_a_wrong_hub_address_names_its_key(server, url, message):
    server.commit({"a.txt": b"a"})
    with pytest.raises(RecipeError, match=rf"sources\[0\]\.path: .*{message}"):
        listed(url)


@pytest.fixture
def s3(s3_prefix):
    return fsspec.filesystem("s3")


def test_s3_is_listed_read_sliced_and_watched(s3):
    s3.mkdir("corpus")
    s3.pipe({f"corpus/in [1]/{name}": content for name, content in FILES.items()})
    s3.pipe({"corpus/out/.pretok-store": b"", "corpus/out/a.txt": b"a"})
    s3.call_s3("put_object", Bucket="corpus", Key="in [1]/")
    assert listed("s3://corpus").passed_over == ("web: out/",)
    assert names("s3://corpus/in [1]/") == list(FILES)
    assert texts("s3://corpus/") == DOCS * len(FILES)
    _, found = sliced_records("s3://corpus/*/*.jsonl", 100_000)
    assert [record.text.decode() for record in found] == DOCS
    (file,) = listed("s3://corpus/in [1]/a.jsonl").files
    sources.require_unchanged(file)
    s3.pipe("corpus/in [1]/a.jsonl", jsonl(*reversed(DOCS)))
    with pytest.raises(PretokError, match="was changed"):
        sources.require_unchanged(file, after_fault=True)
    for url in ("s3://corpus/nothing", "s3://no-bucket/a.txt", "s3://key:secret@corpus/out"):
        with pytest.raises(RecipeError, match=r"sources\[0\]\.path: cannot use s3://(?!key)"):
            listed(url)


def test_any_fsspec_url_serves_as_a_source_and_as_a_dataset(tmp_path, without_checks):
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    local = toys.quick_build(toys.write_recipe(tmp_path / "local", toys.words(30)))
    memory.put(str(tmp_path / "local/data"), f"{root}/data", recursive=True)
    recipe = toys.write_recipe(
        tmp_path / "remote", sources=[{"name": "web", "path": f"{root}/data"}]
    )
    memory.put(str(toys.quick_build(recipe)), f"{root}/dataset", recursive=True)
    rows = [batch["input_ids"][0].tolist() for batch in Loader(f"{root}/dataset", 1)]
    assert rows == toys.rows_of(local)
    verify(f"{root}/dataset", workers=1)
    memory.rm(root, recursive=True)


@pytest.mark.parametrize("fault", [403, 500])
def test_a_failure_to_fetch_a_dataset_shows_no_password(server, caplog, fault):
    server.faults = [fault] * 100
    with pytest.raises(PretokError, match=f"HTTP {fault}") as caught:
        Loader(server.url.replace("//", "//user:secret@"), 1)
    assert "secret" not in str(caught.value) + caplog.text


def test_verify_resumes_a_download_that_breaks_off(server, tmp_path, without_checks):
    folder = toys.quick_build(toys.write_recipe(tmp_path, toys.words(30)))
    server.commit(toys.contents_of(folder))
    server.faults = [None, "drop"] * 100
    verify(HUB, workers=1)
    assert any(headers["Range"] for _, headers in server.requests)
