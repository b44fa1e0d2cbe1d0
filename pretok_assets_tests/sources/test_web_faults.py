"""Web servers with faults in TLS, a proxy that fails, or dates that mean nothing."""

import shutil
import ssl
import subprocess
import time
from email.utils import formatdate

import pytest
from huggingface_hub import close_session, constants

from pretok_assets import Loader, sources
from pretok_assets.errors import PretokError
from pretok_assets.io import web
from pretok_assets.publish.hub.access import require_access
from pretok_assets.recipe import Release
from pretok_assets_tests import toys
from pretok_assets_tests.sources.corpus import jsonl, listed, sliced_records, texts
from pretok_assets_tests.sources.servers import REPO, Server, serving
from pretok_assets_tests.sources.test_remote import DOCS, FILES, HUB, read, server, waits

__all__ = ["server", "waits"]


class TlsServer(Server):
    """Its certificate is self-signed, and it hangs up on the next `drops` handshakes."""

    def __init__(self, folder):
        super().__init__()
        self.url, self.drops = self.url.replace("http", "https"), 0
        self.certificate, key = folder / "certificate.pem", folder / "key.pem"
        options = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=127.0.0.1"
        options += " -addext subjectAltName=IP:127.0.0.1"
        command = ["openssl", "req", "-x509", *options.split(), "-keyout", key]
        subprocess.run([*command, "-out", self.certificate], check=True, capture_output=True)
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(self.certificate, key)

    def finish_request(self, request, client_address):
        if self.drops:
            self.drops -= 1
            request.recv(65536)
            return
        with self._context.wrap_socket(request, server_side=True) as secure:
            super().finish_request(secure, client_address)


@pytest.fixture
def tls(server, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("`openssl` is not on the PATH.")
    with serving(TlsServer(tmp_path)) as running:
        running.files = server.files
        monkeypatch.setattr(constants, "ENDPOINT", running.url)
        close_session()
        yield running


def test_a_dropped_handshake_is_tried_again(tls, waits, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tls.certificate))
    tls.drops = 2
    (file,) = listed(f"{tls.url}/a.jsonl").files
    tls.drops = 1
    assert (read(file), waits) == (DOCS, [0.5, 1, 0.5])


@pytest.mark.parametrize(
    "attempt",
    [
        lambda url: listed(f"{url}/a.jsonl"),
        lambda url: listed(HUB),
        lambda url: Loader(HUB, 1),
        lambda url: require_access(Release(repo=REPO)),
    ],
    ids=["web source", "Hub source", "loader", "release"],
)
def test_a_bad_certificate_is_not_tried_again(tls, waits, attempt):
    with pytest.raises(PretokError, match="certificate"):
        attempt(tls.url)
    assert (waits, tls.requests) == ([], [])


def test_the_faults_of_a_proxy_are_tried_again(server):
    server.faults = list(range(520, 525))
    assert texts(f"{server.url}/a.jsonl") == DOCS


@pytest.fixture
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr(web, "sleep", seconds.append)
    monkeypatch.setattr(web, "_hosts_that_stamp_now", set())
    return seconds


@pytest.fixture
def stamping(server, pauses):
    """Its `Last-Modified` is always within seconds of now, and never twice the same in a row."""
    server.stamps = lambda: {
        "Last-Modified": formatdate(time.time() - len(server.requests) % 2 * 3, usegmt=True)
    }
    return server


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_always_dated_now_is_read_and_resumed(stamping, name, has_ranges):
    stamping.has_ranges, url = has_ranges, f"{stamping.url}/{name}"
    (file,) = listed(url).files
    stamping.faults = ["drop"]
    assert read(file) == DOCS
    sources.require_unchanged(file)
    assert listed(url).files == (file,)
    assert sliced_records(url, 100_000) == ([], [])


@pytest.mark.parametrize("faults", [[], ["drop"]], ids=["before", "during a download"])
def test_such_a_file_cannot_change_unnoticed_at_the_same_size(stamping, faults):
    (file,) = listed(url := f"{stamping.url}/a.jsonl").files
    stamping.faults = [*faults, lambda: stamping.files.update({"/a.jsonl": jsonl(*DOCS[::-1])})]
    with pytest.raises(PretokError, match=r"web: a\.jsonl .* changed on the server"):
        read(file)
    (later,) = listed(url).files
    assert later.size == file.size
    assert later.version != file.version


def test_such_a_file_is_built_once_and_again_when_it_changes(stamping, pauses, tmp_path, caplog):
    def build(words):
        stamping.files["/a.jsonl"], watcher = jsonl(*words), toys.Watcher()
        return toys.rows_of(toys.quick_build(recipe, watcher=watcher)), watcher.stage_tasks

    source = {"name": "web", "path": f"{stamping.url}/a.jsonl"}
    recipe, words = toys.write_recipe(tmp_path, sources=[source], shards=1), toys.words(20)
    rows, _ = build(words)
    again, tasks = build(words)
    assert (again, tasks.get("tokenized", 0)) == (rows, 0)
    assert build([text.replace("a", "b") for text in words])[0] != rows
    assert (pauses, caplog.text.count("dates its files with the time")) == ([1], 1)


def test_a_file_that_was_just_written_keeps_its_version_as_it_ages(server, pauses, monkeypatch):
    server.stamps = {"Last-Modified": formatdate(usegmt=True)}
    fresh = listed(url := f"{server.url}/a.jsonl").files
    monkeypatch.setattr(web, "_RECENT_SECONDS", -1)
    assert (listed(url).files, pauses) == (fresh, [1])
    assert {headers["Range"] for _, headers in server.requests} == {"bytes=0-0"}
