"""Ctrl-C stops a build wherever it lands, without a traceback or a hang."""

import os
import signal
import threading
from functools import partial

import dagster as dg
import pytest

from pretok_assets.quality.database import connect
from pretok_assets.quality.scope import Scope
from pretok_assets.stages.pool import Silent, open_pool
from pretok_assets.tokenizer.engines import Encoder, load_reference
from pretok_assets_tests.toys import session_on, write_recipe, write_tokenizer


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, dg.DagsterExecutionInterruptedError])
def test_it_is_not_taken_for_a_fault_of_the_fast_engine(tmp_path, monkeypatch, interrupt):
    def interrupted(_):
        raise interrupt

    monkeypatch.setattr("fastokens.Tokenizer.from_json_str", interrupted)
    with pytest.raises(interrupt):
        Encoder(load_reference(write_tokenizer(tmp_path / "toy.json").read_bytes()))


def test_it_is_not_taken_for_a_fault_of_a_query(tmp_path):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with session_on(write_recipe(tmp_path, [])) as session:

        def ask():
            with connect(session.context, Scope({})) as database:
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                database.rows("FROM range(100_000_000_000) WHERE hash(range) = 1")

        with pytest.raises(KeyboardInterrupt):
            ask()
    signal.signal(signal.SIGINT, usual)


def test_a_worker_that_is_still_starting_leaves_it_to_the_parent():
    with open_pool(2, None, Silent()) as pool:
        begun = pool.begin([partial(abs, -1)])
        for pid in pool.executor._processes:
            os.kill(pid, signal.SIGINT)
        assert pool.run("after", begun) == [1]


def test_the_pool_closes_although_a_result_was_cut_short():
    def close_midway():
        with open_pool(2, None, Silent()) as pool:
            pool.run("start", [int])
            pool.executor._result_queue._writer._send(b"\0\0\xff\xffthe start of a result")

    (closing := threading.Thread(target=close_midway, daemon=True)).start()
    closing.join(60)
    assert not closing.is_alive()
