import errno
import gc
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretok_assets.store.exchange import buckets_per_task, read_buckets
from pretok_assets.store.files import DamagedFileError, Sink, Store
from pretok_assets.store.runs import KEY_SPACE, read_range, write_run
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tokens import as_lists

SCHEMA = pa.schema([("key", pa.uint64()), ("tokens", pa.list_(pa.uint16()))])


def run_of(store, name, keys, segment_bytes=100):
    """The record with key k holds k % 5 + 1 tokens, each k % 1000."""
    keys = np.array(sorted(keys), np.uint64)
    lengths = (keys % 5 + 1).astype(np.int64)
    tokens = as_lists(np.repeat(keys % 1000, lengths).astype(np.uint16), lengths)
    with write_run(store, name, SCHEMA) as writer:
        writer.write(pa.record_batch([keys, tokens], schema=SCHEMA), segment_bytes)
    return writer.run


KEYS = st.integers(0, 20) | st.integers(KEY_SPACE - 20, KEY_SPACE - 1)


@settings(max_examples=60)
@given(st.lists(KEYS, max_size=60), KEYS, KEYS, st.integers(1, 200))
def test_a_range_holds_exactly_its_keys(tmp_path_factory, keys, start, last, segment_bytes):
    store = Store.at(tmp_path_factory.mktemp("run"))
    run = run_of(store, "run", keys, segment_bytes)
    found = [
        r for batch in read_range(store, run, SCHEMA, start, last + 1) for r in batch.to_pylist()
    ]
    wanted = sorted(key for key in keys if start <= key <= last)
    assert found == [{"key": k, "tokens": [k % 1000] * (k % 5 + 1)} for k in wanted]


def test_a_narrow_range_does_not_hold_on_to_its_segment(tmp_path):
    store = Store.at(tmp_path)
    run = run_of(store, "run", range(10_000), segment_bytes=10**6)
    (batch,) = read_range(store, run, SCHEMA, 50, 52)
    assert batch.get_total_buffer_size() < 1000


def test_no_flipped_byte_is_passed_on(tmp_path):
    store = Store.at(tmp_path)
    run = run_of(store, "run", range(12))
    whole, clean = list(read_range(store, run, SCHEMA)), store.read(run.data.path)
    caught = 0
    for position in range(0, len(clean), 3):
        store.write(
            run.data.path, clean[:position] + bytes([clean[position] ^ 1]) + clean[position + 1 :]
        )
        try:
            assert list(read_range(store, run, SCHEMA)) == whole  # the header and footer are unused
        except DamagedFileError:
            caught += 1
    assert caught > 100


@pytest.mark.parametrize("room", [0, 1000])
def test_a_run_that_cannot_be_written_raises_and_prints_nothing(tmp_path, monkeypatch, capfd, room):
    write = Sink.write

    def write_until_full(self, data):
        if self.tell() >= room:
            raise OSError(errno.ENOSPC, "full")
        return write(self, data)

    monkeypatch.setattr(Sink, "write", write_until_full)
    with pytest.raises(OSError, match="full"):
        run_of(Store.at(tmp_path), "run", range(100))
    gc.collect()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("size", [8, 32, 64])
def test_reads_stay_bounded_as_runs_and_buckets_multiply(tmp_path, monkeypatch, size):
    """Runs x buckets would be 64, 1,024 and 4,096 reads. This is at most four for each run."""
    store, rng = Store.at(tmp_path), random.Random(size)
    keys = [[rng.randrange(KEY_SPACE) for _ in range(100)] for _ in range(size)]
    runs = [run_of(store, f"run-{n}", some) for n, some in enumerate(keys)]
    sizes = Sizes(min_read_bytes=runs[0].data.size // 4, segment_bytes=100)
    step = buckets_per_task(size, size, sum(run.data.size for run in runs), sizes)
    edges = [KEY_SPACE * bucket // size for bucket in range(size + 1)]

    reads, original = [], Store.read
    monkeypatch.setattr(
        Store, "read", lambda self, name, *r: reads.append((self, name)) or original(self, name, *r)
    )
    buckets = [
        sorted(table.records["key"].to_pylist())
        for first in range(0, size, step)
        for table in read_buckets(store, runs, SCHEMA, edges[first : first + step + 1], sizes)
    ]
    every = sorted(key for some in keys for key in some)
    assert buckets == [[k for k in every if k * size // KEY_SPACE == b] for b in range(size)]
    assert sum(where == store and name.endswith(".arrow") for where, name in reads) <= 4 * size
