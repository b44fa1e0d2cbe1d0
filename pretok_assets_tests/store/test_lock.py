"""One writer at a time. On S3 the lease meets a real server, through a proxy that can fail it."""

import ctypes
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile

import pytest

from pretok_assets import Loader
from pretok_assets.dataset import clean, seal
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.errors import PretokError
from pretok_assets.recipe import Recipe
from pretok_assets.store import lease
from pretok_assets.store.files import Store
from pretok_assets.store.lease import LostLockError
from pretok_assets.store.lock import LOCK, is_locked, lock
from pretok_assets_tests.s3 import Fault
from pretok_assets_tests.toys import (
    quick_build,
    rows_of,
    wait_for,
    words,
    write_jsonl,
    write_recipe,
)

HEARTBEAT_SECONDS, LEASE_SECONDS = 0.1, 2
PROBES = 3
"""The writes that must be refused, after the one that takes a lease."""
HOLDER = f"""
import sys, time
from pretok_assets.store import files, lease, lock
lease.HEARTBEAT_SECONDS, lease.LEASE_SECONDS = {HEARTBEAT_SECONDS}, {LEASE_SECONDS}
with lock.lock(files.Store(sys.argv[1]), print) as lock_handle:
    print("held", flush=True)
    while True:
        lock_handle.require()
        time.sleep(0.05)
"""


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", HEARTBEAT_SECONDS)
    monkeypatch.setattr(lease, "LEASE_SECONDS", LEASE_SECONDS)


@pytest.fixture
def bucket(s3_proxy, s3_prefix):
    return Store(s3_prefix)


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    return Store.at(tmp_path)


@pytest.fixture
def holder(bucket):
    """Another process, which has the lease."""
    command = [sys.executable, "-c", HOLDER, bucket.url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert process.stdout.readline() == "held\n"
            yield process
        finally:
            process.kill()


def fail_writes(proxy, fault, numbers):
    """Fail the writes that have these numbers, counting from 0."""

    def choose(request):
        writes = sum(each.method == "PUT" for each in proxy.requests)
        return fault if request.method == "PUT" and writes - 1 in numbers else None

    proxy.fault = choose


@pytest.mark.usefixtures("short_lease")
def test_a_second_writer_waits_for_the_first(store):
    events, waiting = [], threading.Event()

    def second():
        with lock(store, waiting.set):
            events.append("second in")

    with lock(store, lambda: events.append("first waited")):
        (thread := threading.Thread(target=second)).start()
        assert waiting.wait(30)
        assert is_locked(store)
        time.sleep(0 if store.is_local else LEASE_SECONDS * 1.2)
        events.append("first out")
    thread.join()
    assert events == ["first out", "second in"]
    assert not is_locked(store)


@pytest.mark.usefixtures("short_lease")
@pytest.mark.slow
def test_those_that_wait_for_a_dead_lease_take_turns(bucket):
    bucket.write(LOCK, b"3f2a0c5e9d7b4e6f8a1b2c3d4e5f6a7b 17")
    inside = []

    def write(_):
        with lock(bucket, lambda: None) as lock_handle:
            inside.append(lock_handle)
            time.sleep(0.1)
            lock_handle.confirm()
            company = len(inside) - 1
            inside.remove(lock_handle)
        return company

    started = time.monotonic()
    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(write, range(5))) == [0] * 5
    assert time.monotonic() - started > LEASE_SECONDS


@pytest.mark.usefixtures("short_lease")
def test_the_lease_of_a_killed_run_is_taken_over(bucket, holder):
    holder.kill()
    with lock(bucket, (waited := threading.Event()).set):
        assert waited.is_set()
        assert is_locked(bucket)


@pytest.mark.usefixtures("short_lease")
@pytest.mark.slow
def test_a_suspended_run_stops_and_leaves_the_next_owner_alone(bucket, holder):
    holder.send_signal(signal.SIGSTOP)
    with lock(bucket, lambda: None) as lock_handle:
        holder.send_signal(signal.SIGCONT)
        assert "lost its lock" in holder.communicate(timeout=30)[1]
        lock_handle.confirm()
        assert is_locked(bucket)


@pytest.mark.usefixtures("short_lease")
@pytest.mark.slow
def test_a_run_that_stood_still_goes_on_if_nobody_took_its_lease(bucket):
    with lock(bucket, pytest.fail) as lock_handle:
        ctypes.PyDLL(None).sleep(LEASE_SECONDS + 1)  # which keeps the GIL from the heartbeat
        lock_handle.require()
        assert is_locked(bucket)


@pytest.mark.usefixtures("short_lease")
@pytest.mark.slow
def test_a_heartbeat_does_not_queue_behind_slow_requests(bucket, s3_proxy):
    s3_proxy.fault = lambda request: time.sleep(LEASE_SECONDS * 1.2 * ("slow" in request.path))
    with lock(bucket, pytest.fail):
        reads = bucket.each(bucket.read_if_present, [f"slow-{number}" for number in range(32)])
        assert not any(reads)
        paths = [request.path for request in s3_proxy.requests]
    assert sum(LOCK in path for path in takewhile(lambda p: "slow" not in p, paths[::-1])) > 5


@pytest.mark.usefixtures("short_lease")
def test_a_lease_that_was_taken_is_neither_taken_back_nor_released(bucket):
    with lock(bucket, pytest.fail) as lock_handle:
        bucket.write(LOCK, b"usurper")
        with pytest.raises(LostLockError, match="another run has taken it"):
            lock_handle.confirm()
        time.sleep(3 * HEARTBEAT_SECONDS)
    assert bucket.read(LOCK) == b"usurper"


@pytest.mark.usefixtures("short_lease")
@pytest.mark.parametrize("number", [0, 4, 5], ids=["take", "renew", "release"])
@pytest.mark.parametrize(
    "fault",
    [Fault(409, "ConditionalRequestConflict"), Fault(lands=True)],
    ids=["conflict", "lost answer"],
)
def test_a_write_that_conflicts_or_loses_its_answer_changes_nothing(
    bucket, s3_proxy, monkeypatch, fault, number
):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 30)
    monkeypatch.setattr(lease.Lease, "_seconds_to_beat", lambda _: 30)
    fail_writes(s3_proxy, fault, {number})
    with lock(bucket, pytest.fail) as lock_handle:
        lock_handle.confirm()
    refused = [request for request in s3_proxy.requests if request.status in (409, 412)]
    assert len(refused) > PROBES
    assert bucket.read(LOCK) == b""


@pytest.mark.usefixtures("short_lease")
@pytest.mark.slow
def test_a_lease_outlives_some_failed_heartbeats(bucket, s3_proxy):
    fail_writes(s3_proxy, Fault(400, "InvalidRequest"), {4, 5, 6})
    with lock(bucket, pytest.fail) as lock_handle:
        time.sleep(LEASE_SECONDS * 1.2)
        lock_handle.confirm()
    assert [request.status for request in s3_proxy.requests].count(400) == 3


@pytest.mark.usefixtures("short_lease")
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_tasks_are_given_up_when_the_lease_cannot_be_renewed(bucket, s3_proxy, workers):
    with open_pool(workers, None, Silent()) as pool, lock(bucket, pytest.fail) as lock_handle:
        s3_proxy.fault, started = lambda _: Fault(), time.monotonic()
        with pytest.raises(LostLockError, match="could not be renewed for 2 seconds"):
            pool.guarded(lock_handle.require).run("long", [partial(wait_for, bool)] * 3)
        assert time.monotonic() - started < LEASE_SECONDS + 5
        s3_proxy.fault = lambda _: None


def test_another_fault_is_not_taken_for_a_held_lock(bucket, s3_proxy):
    fail_writes(s3_proxy, Fault(501, "NotImplemented"), {0})
    with (
        pytest.raises(OSError, match=f"Cannot lock {bucket.url}/{LOCK}: NotImplemented"),
        lock(bucket, pytest.fail),
    ):
        pass


def test_a_short_run_makes_six_requests_for_its_lock(bucket, s3_proxy):
    with lock(bucket, pytest.fail):
        time.sleep(0.5)
    assert [request.method for request in s3_proxy.requests] == ["HEAD", *["PUT"] * (2 + PROBES)]


@pytest.mark.usefixtures("short_lease")
def test_a_server_that_refuses_a_quoted_etag_is_locked_like_any_other(bucket, s3_proxy):
    """The proxy stands in for Ceph's gateway."""
    refusal = Fault(412, "PreconditionFailed")
    s3_proxy.fault = lambda sent: refusal if '"' in sent.headers.get("If-Match", "") else None
    for _ in range(2):
        with lock(bucket, pytest.fail) as lock_handle:
            assert is_locked(bucket)
            lock_handle.confirm()
        assert bucket.read(LOCK) == b""
    with lock(bucket, pytest.fail) as lock_handle:
        bucket.write(LOCK, b"usurper")
        with pytest.raises(LostLockError, match="another run has taken it"):
            lock_handle.confirm()


def test_such_a_server_takes_a_whole_build(bucket, s3_proxy, tmp_path):
    refusal = Fault(412, "PreconditionFailed")
    s3_proxy.fault = lambda sent: refusal if '"' in sent.headers.get("If-Match", "") else None
    bucket.write("corpus.jsonl", write_jsonl(tmp_path / "corpus.jsonl", words(9)).read_bytes())
    sources = [{"name": "web", "path": f"{bucket.url}/corpus.jsonl"}]
    quick_build(recipe := write_recipe(tmp_path, sources=sources, shards=1), bucket.url)
    rows = [batch["input_ids"][0].tolist() for batch in Loader(f"{bucket.url}/dataset", 1)]
    assert rows == rows_of(quick_build(recipe))


@pytest.mark.parametrize("left", [b"", b"a killed run"])
def test_the_wait_for_a_server_that_refuses_every_write_ends(bucket, s3_proxy, monkeypatch, left):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", HEARTBEAT_SECONDS)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    bucket.write(LOCK, left)
    fail_writes(s3_proxy, Fault(412, "PreconditionFailed"), range(10**6))
    with pytest.raises(PretokError, match="keeps refusing conditional"), lock(bucket, lambda: None):
        pass


@pytest.mark.parametrize("ignored", ["IfMatch", "IfNoneMatch"])
def test_a_server_that_ignores_a_condition_is_refused(bucket, monkeypatch, ignored):
    def unconditional(self, method, call=lease.Lease._call, **arguments):
        return call(self, method, **{k: v for k, v in arguments.items() if k != ignored})

    monkeypatch.setattr(lease.Lease, "_call", unconditional)
    with pytest.raises(PretokError, match="ignores conditional"), lock(bucket, pytest.fail):
        pass


@pytest.mark.parametrize("command", ["build", "clean"])
def test_a_store_that_cannot_be_locked_is_refused_before_it_is_written(tmp_path, run, command):
    refused = run(command, write_recipe(tmp_path, ["a"]), "--out", out := "memory://unlockable")
    assert (refused.code, "cannot be locked" in refused.err) == (2, True)
    assert Store(out).listing("") == {}


@pytest.mark.usefixtures("without_checks")
def test_a_run_that_lost_its_lease_neither_seals_nor_cleans(tmp_path, s3_prefix, monkeypatch):
    def usurping(function):
        def call(*arguments):
            store.write(LOCK, b"usurper")
            return function(*arguments)

        return call

    store, recipe = Store(s3_prefix), write_recipe(tmp_path, words(9), shards=1)
    monkeypatch.setattr(seal, "render_report", usurping(seal.render_report))
    with pytest.raises(LostLockError):
        quick_build(recipe, s3_prefix)
    assert store.read_if_present("dataset/manifest.json") is None

    store.remove([LOCK])
    before = store.listing("stages")
    monkeypatch.setattr(clean, "stored_builds", usurping(clean.stored_builds))
    with pytest.raises(LostLockError):
        clean.clean(Recipe.load(recipe), RunOptions(s3_prefix), Silent(), everything=True)
    assert store.listing("stages") == before != {}
