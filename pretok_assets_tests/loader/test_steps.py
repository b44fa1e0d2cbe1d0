"""Which rows a step holds, against pyarrow's plain reading of the files."""

import json
import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretok_assets import Loader, PretokError
from pretok_assets_tests import toys


def idx_of(batches):
    return [batch["idx"].tolist() for batch in batches]


@settings(max_examples=25)
@given(st.integers(1, 4), st.integers(1, 13), st.data())
def test_the_ranks_together_hold_a_steps_rows(sealed, ranks, own_rows, data):
    size, columns = ranks * own_rows, toys.manifest_of(sealed)["columns"]
    expected = {name: toys.rows_of(sealed, column=name) for name in columns}
    steps = len(expected["idx"]) // size
    start = data.draw(st.integers(0, steps))
    loaders = [
        Loader(sealed, size, rank=rank, world_size=ranks, start_step=start) for rank in range(ranks)
    ]
    assert {len(loader) for loader in loaders} == {steps}
    for step, *looped in zip(range(start, steps), *loaders, strict=True):
        for parts in (looped, [loader[step] for loader in loaders]):
            found = {name: np.concatenate([p[name] for p in parts]).tolist() for name in parts[0]}
            assert found == {name: expected[name][step * size :][:size] for name in columns}


def test_trace_shows_exactly_a_steps_rows(sealed, run):
    batch = Loader(sealed, 4, split="test")[2]
    options = "--step", 2, "--batch-size", 4, "--split", "test", "--json"
    traced = json.loads(run("trace", sealed, *options).out)
    assert [row["idx"] for row in traced] == batch["idx"].tolist() == [8, 9, 10, 11]
    assert [8 - row["padding"] for row in traced] == batch["attention_mask"].sum(1).tolist()


def test_a_batch_is_the_trainers_to_change(sealed):
    loader = Loader(sealed, 2)
    assert {name: (array.dtype.name, array.shape) for name, array in loader[0].items()} == {
        "input_ids": ("int32", (2, 8)),
        "idx": ("int64", (2,)),
        "attention_mask": ("int8", (2, 8)),
        "labels": ("int32", (2, 8)),
    }
    loader[0]["input_ids"][:] = -1
    assert loader[0]["input_ids"].tolist() == toys.rows_of(sealed)[:2]


def test_the_next_loop_begins_at_the_start_step_and_so_does_a_pickled_copys(sealed):
    loader = Loader(sealed, 2, start_step=np.int64(3))
    copy = pickle.loads(pickle.dumps(loader))
    assert idx_of([loader[4], loader[0]]) == [[8, 9], [0, 1]]
    assert idx_of(islice(loader, 2)) == [[6, 7], [8, 9]]
    assert idx_of(islice(loader, 2)) == [[0, 1], [2, 3]]
    loader.load_state_dict(loader.state_dict())
    assert idx_of(islice(copy, 1)) == [[6, 7]]


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers(1, 12))
def test_a_held_out_split_gives_every_row_once_in_as_many_steps_on_each_rank(sealed, ranks, own):
    loaders = [
        Loader(sealed, ranks * own, rank=rank, world_size=ranks, split="test")
        for rank in range(ranks)
    ]
    steps = list(zip(*loaders, strict=True))
    assert len(steps) == len(loaders[0])
    rows = np.concatenate([part["input_ids"] for step in steps for part in step])
    assert rows.tolist() == toys.rows_of(sealed, "test")
    assert idx_of(steps[-1]) == idx_of(loader[len(steps) - 1] for loader in loaders)
    assert np.ptp([len(part["idx"]) for part in steps[-1]]) <= 1


def test_trace_shows_the_short_last_step_of_a_held_out_split_only(sealed, run):
    def trace(split):
        size = len(toys.rows_of(sealed, split)) - 1
        return run("trace", sealed, "--step", 1, "--batch-size", size, "--split", split, "--json")

    assert [row["idx"] for row in json.loads(trace("test").out)] == [
        len(toys.rows_of(sealed, "test")) - 1
    ]
    assert "and no row" in trace("train").err


def test_a_job_of_several_processes_must_say_which_this_is(sealed, monkeypatch):
    unplaced = [Loader(sealed, 2, **own) for own in ({}, {"rank": 0}, {"world_size": 2})]
    unplaced.append(Loader(sealed, 2, world_size=2, split="test"))
    monkeypatch.setenv("WORLD_SIZE", "2")
    for loader in unplaced:
        with pytest.raises(PretokError, match="has 2 processes, and each would get the same"):
            next(iter(loader))
    for own in ({"world_size": 1}, {"rank": 0, "world_size": 2}, {"split": "test"}):
        assert next(iter(Loader(sealed, 2, **own)))["idx"][0] == 0


def test_a_start_reads_no_earlier_file(folder):
    for path in toys.files_of(folder)[:4]:
        path.unlink()
    assert idx_of(Loader(folder, 11, start_step=4))[0] == list(range(44, 55))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 6, "world_size": 4}, "6 rows cannot be divided among 4 ranks"),
        ({"batch_size": 0}, "batch_size should be at least 1"),
        ({"batch_size": 5000}, "do not fill a batch of 5,000"),
        ({"rank": 2, "world_size": 2}, "numbered 0 to 1"),
        ({"rank": "0"}, "rank should be a whole number, not '0'"),
        ({"start_step": 1000}, "no step 1,000: train has steps 0 to"),
        ({"start_step": -1}, "no step -1"),
        ({"split": "dev"}, "no dev split. It has: train, test"),
    ],
)
def test_wrong_arguments_are_named(sealed, arguments, message):
    with pytest.raises(PretokError, match=message):
        Loader(sealed, **{"batch_size": 2} | arguments)


def test_there_is_no_step_past_the_last_whole_one(sealed):
    loader = Loader(sealed, len(toys.rows_of(sealed)) - 1)
    for step in (1, -1):
        with pytest.raises(IndexError, match="has steps 0 to 0"):
            loader[step]


def test_it_imports_no_library_beyond_its_three(sealed):
    program = f"""
import multiprocessing, sys, fsspec, numpy, pyarrow.compute, pyarrow.parquet
known = {{name.partition(".")[0] for name in sys.modules}} | sys.stdlib_module_names
from pretok_assets import Loader
next(iter(Loader({str(sealed)!r}, 2)))
print(*{{name.partition(".")[0] for name in sys.modules}} - known)"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"pretok_assets\n"
