"""Read this process's cgroup limits and mounts from Linux's `/proc`.

Where there is no `/proc`, nothing is limited and every folder counts as local.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC = Path("/proc/self")
BYTES_PER_PROCESS = 10**9
"""The memory that is budgeted for the driver and for each worker."""
_NETWORK_KINDS = re.compile(
    r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|afs|panfs|wekafs|pvfs2"
    r"|fuse\.(ceph-fuse|daos|gcsfuse|glusterfs|juicefs|sshfs)"
)


class _Mount(NamedTuple):
    root: str
    """The directory of the file system that is mounted here."""
    point: Path
    kind: str
    options: list[str]


def default_workers() -> int:
    """One worker for each core, or fewer if the memory limit cannot hold them and the driver."""
    limits = _numbers("memory", "memory.max", "memory.limit_in_bytes")
    fitting = [limit // BYTES_PER_PROCESS - 1 for (limit,) in limits]
    return max(1, min([usable_cores(), *fitting]))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _numbers("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def is_on_network(path: Path) -> bool:
    resolved = path.resolve()
    above = [mount for mount in _mounts() if resolved.is_relative_to(mount.point)]
    # The sort is stable, so of two mounts at one point the later, which is visible, comes last.
    above.sort(key=lambda mount: len(mount.point.parts))
    return bool(above and _NETWORK_KINDS.fullmatch(above[-1].kind))


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files for each cgroup, unless they say `max` or -1 (no limit)."""
    for folder in _cgroups(controller):
        words = [word for name in names for word in _read(folder / name).split()]
        if words and all(word.isdecimal() for word in words):
            yield [int(word) for word in words]


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, whose limits also apply, in v1 and v2."""
    for line in _read(PROC / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in _mounts():
            if (mount.kind == "cgroup2" and not controllers) or (
                mount.kind == "cgroup"
                and controller in mount.options
                and controller in controllers.split(",")
            ):
                own = PurePosixPath(path)
                below = own.relative_to(mount.root) if own.is_relative_to(mount.root) else Path()
                yield from (mount.point / folder for folder in (below, *below.parents))


def _mounts() -> Iterator[_Mount]:
    for line in _read(PROC / "mountinfo").splitlines():
        mount, _, system = (half.split(" ") for half in line.partition(" - "))
        root, point = (re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), f) for f in mount[3:5])
        yield _Mount(root, Path(point), system[0], system[-1].split(","))


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
