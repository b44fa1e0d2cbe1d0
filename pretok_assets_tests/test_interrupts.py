"""Ctrl-C stops a build wherever it lands, without a traceback or a hang."""

import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import dagster as dg
import pytest

from pretok_assets.checking.database import connect
from pretok_assets.checking.selection import Selection
from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.tokenizer.engines import Encoder
from pretok_assets.tokenizer.reference import load_reference
from pretok_assets_tests.toys import session_on, write_recipe, write_tokenizer


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, dg.DagsterExecutionInterruptedError])
def test_it_is_not_taken_for_a_fault_of_the_fast_engine(tmp_path, monkeypatch, interrupt):
    def interrupted(_):
        raise interrupt

    monkeypatch.setattr("fastokens.Tokenizer.from_json_str", interrupted)
    monkeypatch.setattr("pretok_assets.tokenizer.engines._IN_USE", {})
    with pytest.raises(interrupt):
        Encoder(load_reference(write_tokenizer(tmp_path / "toy.json").read_bytes()))


def test_it_is_not_taken_for_a_fault_of_a_query(tmp_path):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with session_on(write_recipe(tmp_path, [])) as session:

        def ask():
            with connect(session.context, Selection()) as database:
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                database.rows("FROM range(100_000_000_000) WHERE hash(range) = 1")

        with pytest.raises(KeyboardInterrupt):
            ask()
    signal.signal(signal.SIGINT, usual)


def test_a_worker_that_is_still_starting_leaves_it_to_the_parent():
    with open_pool(2, None, Silent()) as pool:
        pool.warm_up(int)
        for pid in pool.workers.executor._processes:
            os.kill(pid, signal.SIGINT)
        assert pool.run("after", [partial(abs, -1)]) == [1]


def test_a_worker_can_be_terminated_though_its_parent_ignores_that():
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with open_pool(2, None, Silent()) as pool:
            assert pool.run("ask", [partial(signal.getsignal, signal.SIGTERM)]) == [signal.SIG_DFL]
    finally:
        signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize("task", [partial(bytes, 50_000_000), partial(time.sleep, 600)])
def test_the_pool_closes_while_workers_are_at_work_or_sending_results(task):
    def close_midway():
        with open_pool(2, None, Silent()) as pool:
            pool.run("start", [int, int])
            for _ in range(20):
                pool.warm_up(task)
            time.sleep(0.2)

    (closing := threading.Thread(target=close_midway, daemon=True)).start()
    closing.join(60)
    assert not closing.is_alive(), faulthandler.dump_traceback(sys.__stderr__)


DEATH_AFTER_A_FAILURE = """
import contextlib, functools, multiprocessing, time
from pretok_assets.engine.pool import Silent, open_pool
with open_pool(2, None, Silent()) as pool:
    with contextlib.suppress(ValueError):
        pool.run("fails", [functools.partial(int, "a"), *[functools.partial(time.sleep, 9)] * 20])
    multiprocessing.active_children()[0].kill()
    time.sleep(0.5)
"""


def test_a_worker_may_die_after_tasks_were_given_up():
    command = [sys.executable, "-c", DEATH_AFTER_A_FAILURE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
