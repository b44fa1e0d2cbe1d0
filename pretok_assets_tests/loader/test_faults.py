"""Whatever happens to the files or to the network, the loader gives the right rows or an error."""

import multiprocessing
import re
import shutil
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest

from pretok_assets import Loader, PretokError, verify
from pretok_assets.io import http, retries
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.publish.hub_repos import Refusal
from pretok_assets_tests.publish.hub_stand_in import HangUp, HubStandIn
from pretok_assets_tests.quality.test_verify import edit_manifest
from pretok_assets_tests.sources.servers import Server

ON_HUB = "hf://datasets/ada/toy"


def rows_in(loader):
    return [row for batch in loader for row in batch["input_ids"].tolist()]


def forget_row_groups(manifest):
    for file in manifest["splits"]["train"]["files"]:
        del file["row_groups"]


@pytest.fixture(params=["today", "as the first release lists files"])
def folder(folder, request):
    if request.param != "today":
        edit_manifest(folder, forget_row_groups)
    return folder


def test_a_change_to_any_byte_is_found_unless_the_loader_does_not_use_that_byte(folder):
    """It takes nothing from a page's header, or from the column `idx`."""
    path, found = toys.files_of(folder)[0], 0
    intact, right = path.read_bytes(), Loader(folder, 11)[0]
    assert rows_in(Loader(folder, 1)) == toys.rows_of(folder)
    for place in (places := [*range(0, len(intact), 13), *range(len(intact) - 8, len(intact))]):
        path.write_bytes(intact[:place] + bytes([intact[place] ^ 4]) + intact[place + 1 :])
        try:
            np.testing.assert_equal(Loader(folder, 11)[0], right)
        except PretokError as error:
            found += bool(re.search(f"{path.name} in .* is damaged", str(error)))
    assert found > 0.7 * len(places)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "is damaged"),
        (lambda path: shutil.copy(path.with_name("000000.parquet"), path), "was replaced"),
        (lambda path: pq.write_table(pq.read_table(path).take([1, 0]), path), "was replaced"),
    ],
)
def test_every_row_before_a_bad_file_is_handed_out_and_none_after(folder, harm, message):
    loader, found, expected = Loader(folder, 1), [], toys.rows_of(folder)[:22]
    harm(toys.files_of(folder)[2])
    with pytest.raises(PretokError, match=f"000002.parquet .*{message}"):
        found.extend(batch["input_ids"][0].tolist() for batch in loader)
    assert (found, loader.state_dict()["step"]) == (expected, 22)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda split: split["files"].reverse(), "do not hold row 0 where the manifest says"),
        (lambda split: split["files"].pop(), "more or fewer rows"),
        (lambda split: split["files"][0].update(path="../x.parquet"), "not a file of its build"),
        (lambda split: split["files"][0].update(row_groups="x"), "is damaged"),
        (lambda split: split.pop("files"), "is not valid"),
    ],
)
def test_a_manifest_that_is_wrong_gives_no_rows(folder, change, message):
    edit_manifest(folder, lambda manifest: change(manifest["splits"]["train"]))
    with pytest.raises(PretokError, match=message):
        Loader(folder, 1)[0]


def send_step(loader, step, pipe):
    pipe.send(loader[step]["input_ids"].tolist())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_bucket_is_read_before_and_after_a_fork(sealed, s3_prefix):
    for name, content in toys.contents_of(sealed).items():
        Store(s3_prefix).write(name, content)
    loader, (here, there) = Loader(s3_prefix, 1), multiprocessing.Pipe()
    assert rows_in(loader) == toys.rows_of(sealed)
    worker = multiprocessing.get_context("fork").Process(target=send_step, args=(loader, 30, there))
    worker.start()
    assert here.poll(60)
    assert here.recv() == toys.rows_of(sealed)[30:31]
    worker.join()


@pytest.fixture
def hub(sealed, tmp_path, monkeypatch):
    with HubStandIn() as hub:
        hub.connect(monkeypatch, tmp_path)
        hub.create("ada/toy", toys.contents_of(sealed))
        yield hub


def test_a_release_during_a_run_changes_nothing(hub, sealed):
    loader = Loader(ON_HUB, 1)
    hub.repos["ada/toy"].push(dict.fromkeys(toys.contents_of(sealed)))
    assert rows_in(loader) == toys.rows_of(sealed)
    with pytest.raises(PretokError, match="holds no sealed dataset"):
        Loader(ON_HUB, 1)


def test_passing_faults_are_sat_out_for_as_long_as_the_hub_asks(hub, sealed):
    hub.inject("info", Refusal(502))
    hub.inject("resolve", HangUp(), times=2)
    loader = Loader(ON_HUB, 1)
    hub.inject("resolve", Refusal(429, headers={"RateLimit": '"resolvers";r=0;t=200'}))
    assert loader[0]["idx"] == 0
    assert hub.waits == [0.5, 0.5, 1, 201]


def test_only_the_trainers_own_thread_waits_so_that_it_can_always_exit(hub, sealed, monkeypatch):
    waiting = []
    monkeypatch.setattr(retries, "sleep", lambda _: waiting.append(threading.current_thread()))
    hub.inject("resolve", Refusal(503), skip=8, times=9)
    assert rows_in(Loader(ON_HUB, 1)) == toys.rows_of(sealed)
    assert set(waiting) == {threading.current_thread()}


def test_a_lasting_fault_is_an_error_and_a_refusal_is_one_at_once(hub):
    loader = Loader(ON_HUB, 1)
    for address in ("hf://datasets/ada/other", f"{ON_HUB}@v9", "hf://ada/toy"):
        with pytest.raises(PretokError, match=r"The Hub has no|should read hf://datasets/"):
            Loader(address, 1)
    hub.inject("resolve", Refusal(403))
    with pytest.raises(PretokError, match=r"HTTP 403.* HF_TOKEN"):
        loader[0]
    assert not hub.waits
    hub.inject("resolve", Refusal(503), times=10)
    with pytest.raises(PretokError, match=r"after 10 attempts: .* 503"):
        loader[0]
    assert loader[0]["idx"] == 0


def test_a_web_server_that_falls_silent_is_asked_again(sealed, monkeypatch):
    waits, is_over = [], threading.Event()
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(retries, "sleep", waits.append)
    with Server() as server:
        server.files = {f"/{name}": content for name, content in toys.contents_of(sealed).items()}
        server.faults = [lambda: is_over.wait(30)]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        rows = rows_in(Loader(server.url, 1))
        is_over.set()
        server.shutdown()
    assert (rows, waits[:1]) == (toys.rows_of(sealed), [0.5])


def test_a_bucket_that_drops_requests_is_asked_again(sealed, monkeypatch):
    store, waits = Store("memory://dropping"), []
    for name, content in toys.contents_of(sealed).items():
        store.write(name, content)
    faults, read = [ConnectionResetError(), TimeoutError()], Store.read

    def flaky(*arguments):
        if faults:
            raise faults.pop()
        return read(*arguments)

    monkeypatch.setattr(Store, "read", flaky)
    monkeypatch.setattr(retries, "sleep", waits.append)
    assert (rows_in(Loader(store.url, 1)), waits) == (toys.rows_of(sealed), [0.5, 1])


def test_verify_finds_a_stray_file_on_the_hub(hub, sealed):
    verify(ON_HUB, workers=1)
    stray = toys.files_of(sealed)[0].with_name("000099.parquet").relative_to(sealed)
    hub.repos["ada/toy"].push({str(stray): b"stray"})
    with pytest.raises(PretokError, match=f"^{stray} is not in manifest"):
        verify(ON_HUB, workers=1)
