"""Containers and network file systems, as `/proc` and the cgroup files describe them."""

import os

import dagster as dg
import pytest

from pretok_assets.engine import machine
from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.errors import PretokError
from pretok_assets.orchestration import instance
from pretok_assets.store.files import Store
from pretok_assets_tests.toys import contents_of

V2 = ["/ {}/cg rw - cgroup2 cgroup2 rw,nsdelegate"]
V1 = [
    "/docker/abc {}/cg/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct",
    "/docker/abc {}/cg/memory ro - cgroup cgroup rw,memory",
    "/ {}/cg/unified rw - cgroup2 cgroup2 rw",
]
IN_V1 = "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/\n"
NO_V1_LIMITS = {
    "cpu,cpuacct/cpu.cfs_quota_us": -1,
    "cpu,cpuacct/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 9223372036854771712,
}


@pytest.fixture
def describe(tmp_path, monkeypatch):
    """A machine of 96 cores."""

    def write(mounts, cgroup="", files=None):
        lines = (f"{n} 1 0:{n} {line.format(tmp_path)}\n" for n, line in enumerate(mounts))
        (tmp_path / "mountinfo").write_text("".join(lines))
        (tmp_path / "cgroup").write_text(cgroup)
        for name, content in (files or {}).items():
            (path := tmp_path / "cg" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    monkeypatch.setattr(machine, "PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    return write


@pytest.mark.parametrize(
    ("mounts", "cgroup", "files", "workers"),
    [
        ([], "", {}, 96),
        (V2, "0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 96),
        (V2, "0::/", {"cpu.max": "400000 100000"}, 4),
        (V2, "0::/", {"cpu.max": "250000 100000"}, 3),
        (V2, "0::/", {"cpu.max": "20000000 100000"}, 96),
        (V2, "0::/", {"cpu.max": "800000 100000", "memory.max": 4 * 2**30}, 3),
        (V2, "0::/", {"memory.max": 2**29}, 1),
        (V2, "0::/job/step", {"job/cpu.max": "600000 100000", "job/step/cpu.max": "max 1"}, 6),
        (V2, "0::/job", {"other/cpu.max": "100000 100000"}, 96),
        (V1, IN_V1, NO_V1_LIMITS, 96),
        (V1, IN_V1, NO_V1_LIMITS | {"cpu,cpuacct/cpu.cfs_quota_us": 400000}, 4),
        (V1, IN_V1, NO_V1_LIMITS | {"memory/memory.limit_in_bytes": 8 * 2**30}, 7),
    ],
)
def test_the_default_workers_keep_within_the_cgroup(describe, mounts, cgroup, files, workers):
    describe(mounts, cgroup, files)
    with open_pool(None, None, Silent()) as pool:
        assert max(pool.processes, 1) == workers


def test_the_nearest_mount_says_whether_a_folder_is_on_the_network(describe, tmp_path):
    describe(
        [
            r"/ {}/a\040b/disk rw - ext4 /dev/sda rw",
            r"/ {}/a\040b rw - autofs systemd-1 rw",
            r"/ {}/a\040b rw - nfs4 server:/export rw",
        ]
    )
    (tmp_path / "link").symlink_to("a b")
    names = ["a b/store", "link/store", "a b/disk/store", "a bc"]
    assert [machine.is_on_network(tmp_path / name) for name in names] == [True, True, False, False]


@pytest.mark.parametrize("cache", ["local", "lustre/cache"])
def test_dagsters_history_leaves_the_network(describe, tmp_path, monkeypatch, cache):
    def record(name):
        with instance.open_instance(store) as opened:
            opened.report_runless_asset_event(dg.AssetMaterialization(name))
            return {key.to_user_string() for key in opened.get_asset_keys()}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
    monkeypatch.setattr(instance, "_SHARED_FOLDERS", [tmp_path / "lustre", tmp_path])
    store = Store.at(tmp_path / "lustre/store")
    record("earlier")
    before = contents_of(store.url)
    describe(["/ {}/lustre rw - lustre 10.0.0.1@tcp:/scratch rw,flock"])
    record("later")
    assert record("last") == {"later", "last"}
    assert not instance.dagster_home(store).is_relative_to(tmp_path / "lustre")
    assert contents_of(store.url) == before


def test_without_a_local_folder_dagster_home_is_asked_for(describe, tmp_path):
    describe(["/ / rw - nfs server:/root rw"])
    with pytest.raises(PretokError, match="Set DAGSTER_HOME"):
        instance.dagster_home(Store.at(tmp_path))
