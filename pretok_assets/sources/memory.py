"""One limit on the memory that reading takes, since a small file can decode to any size.

Linux enforces it, by refusing the allocation. Running out is never taken for a bad record or a bad
file, because the rows would then depend on the machine.
"""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pretok_assets.errors import PretokError
from pretok_assets.sources.model import SourceFile

DEFAULT_MB = 6000
"""Enough for the 2 GB zstd windows of an archive and of its member."""
_RAISED_MB = "PRETOK_READ_LIMIT_MB"
_OUT_OF_MEMORY = re.compile("not enough memory|bad_alloc|offset overflow|overflowed binary array")
_USUAL = resource.getrlimit(resource.RLIMIT_DATA)


@contextmanager
def memory_limit() -> Iterator[None]:
    """Let this process grow by no more than the limit. Do not use it in a generator, which could
    be left unfinished."""
    _set_limit()
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, _USUAL)


@contextmanager
def without_memory_limit() -> Iterator[None]:
    """Lift the limit for the user's own model. Whatever that keeps does not count afterwards."""
    was_limited = resource.getrlimit(resource.RLIMIT_DATA) != _USUAL
    resource.setrlimit(resource.RLIMIT_DATA, _USUAL)
    try:
        yield
    finally:
        if was_limited:
            _set_limit()


def _set_limit() -> None:
    allowed = _limit_mb() * 10**6
    with suppress(FileNotFoundError):  # there is no `/proc`
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        if _USUAL[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (used + allowed, _USUAL[1]))


def is_out_of_memory(error: Exception) -> bool:
    """Some decoders report this as damage. Arrow has room for 2 GB of strings at a time."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def out_of_memory(file: SourceFile, member: str | None = None) -> PretokError:
    return PretokError(
        f"{file.source}: {member or file.name} cannot be read within {_limit_mb():,} MB of memory."
        "\nWrite it again with smaller Parquet pages or Arrow batches and no dictionary, or name "
        f"smaller fields. Or, given the memory, raise {_RAISED_MB} in the environment of pretok "
        "and its workers, which changes no row. If the file is damaged, name it in `exclude`."
    )


def _limit_mb() -> int:
    raised = os.environ.get(_RAISED_MB) or "0"
    if not raised.isdecimal():
        raise PretokError(f"{_RAISED_MB}: should be a whole number, but is {raised!r}.")
    return max(DEFAULT_MB, int(raised))
