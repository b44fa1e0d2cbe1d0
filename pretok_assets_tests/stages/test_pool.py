"""Workers do their tasks in a good order, and leave nothing behind."""

import os
from functools import partial

import pytest

from pretok_assets import PretokError, sources
from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.store.sizes import Sizes
from pretok_assets_tests.toys import run_stages, session_on, words, write_jsonl, write_recipe


def test_a_worker_that_died_is_explained_then_and_afterwards():
    with open_pool(2, None, Silent()) as pool:
        for task in (partial(os._exit, 1), int):
            with pytest.raises(PretokError, match="A worker process died"):
                pool.run("doomed", [task])


def test_the_largest_file_is_read_first(tmp_path, monkeypatch):
    for name, count in (("a", 5), ("b", 50), ("c", 20), ("d", 10)):
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", words(count))
    names, read = [], sources.read_unshaped
    monkeypatch.setattr(
        sources, "read_unshaped", lambda f, *rest: names.append(f.name) or read(f, *rest)
    )
    with session_on(write_recipe(tmp_path), sizes=Sizes(small_file_bytes=0)) as session:
        run_stages(session, until="sampled_subset")
    assert names == ["b.jsonl", "c.jsonl", "d.jsonl", "a.jsonl"]
