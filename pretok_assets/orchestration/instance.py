"""The Dagster instance that `pretok build` records to and `pretok ui` shows."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock
from sqlalchemy import Engine, event

from pretok_assets.engine.machine import is_on_network
from pretok_assets.errors import PretokError
from pretok_assets.store.files import Store
from pretok_assets.store.records import fingerprint
from pretok_assets.tokenizer.published import cache_folder

_SETTINGS = "telemetry:\n  enabled: false\n"
_SHARED_FOLDERS = (Path("/var/tmp"), Path("/tmp"))
_FOR_COMMANDS = {
    "telemetry": {"enabled": False},
    # Dagster's capture of standard output would fight the progress bars.
    "compute_logs": {
        "module": "dagster.core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}


def own_home(store: Store) -> Path:
    """A folder that belongs to this store alone."""
    # Dagster puts the path unescaped into a SQLite URL, where `?` and `%` mean something else.
    fits = store.is_local and set(store.url).isdisjoint("?%")
    return Path(store.path(".dagster")) if fits else cache_folder() / _name_of(store)


def dagster_home(store: Store) -> Path:
    """`DAGSTER_HOME` if it is set. Otherwise the store has an instance of its own."""
    if named := os.environ.get("DAGSTER_HOME"):
        return Path(named).expanduser().absolute()
    if is_on_network(home := own_home(store)):
        # Dagster puts SQLite in WAL mode, which needs memory that is shared through the file.
        home = _local_folder() / _name_of(store)
    if not (home / "dagster.yaml").exists():
        Store(str(home)).write("dagster.yaml", _SETTINGS.encode())
    return home


def _name_of(store: Store) -> str:
    return f"dagster/{fingerprint(store.url)[:16]}"


def _local_folder() -> Path:
    """Find a folder on local disk. On a cluster, the home folder is usually on the network."""
    if not is_on_network(cache_folder()):
        return cache_folder()
    for shared in _SHARED_FOLDERS:
        folder = shared / f"pretok-{os.getuid()}"
        with suppress(OSError):
            if not is_on_network(shared):
                folder.mkdir(mode=0o700, exist_ok=True)
                # It must be our own, since Dagster imports the code that its settings name.
                if folder.lstat().st_uid == os.getuid():
                    return folder
    raise PretokError(
        "Dagster's SQLite files do not work on a network file system, and no local folder was "
        "found for them.\nSet DAGSTER_HOME to a folder on a local disk."
    )


def open_instance(store: Store) -> dg.DagsterInstance:
    home = dagster_home(store)
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".pretok-opening"):  # or two commands would race to create its tables
        return dg.DagsterInstance.local_temp(str(home), overrides=_FOR_COMMANDS)


@contextmanager
def cheaper_events(home: Path) -> Iterator[None]:
    """Speed up Dagster's event log, which otherwise keeps the workers waiting.

    An event costs about 20 ms, and a shard has ten. Dagster reopens its SQLite files for each
    event, and SQLite syncs a file whenever its last connection closes, so one idle connection is
    held to each file. A power cut can then lose the last events, but not corrupt the database.
    """
    idle: dict[str, sqlite3.Connection] = {}

    def hold(connection: object, _: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            with suppress(sqlite3.Error):  # Dagster will meet the same error, and report it
                path = connection.execute("PRAGMA database_list").fetchone()[2]
                if Path(path).is_relative_to(home.resolve()) and connection.execute(
                    "PRAGMA journal_mode"
                ).fetchone() == ("wal",):
                    connection.execute("PRAGMA synchronous = NORMAL")
                    if path not in idle:
                        idle[path] = sqlite3.connect(path, check_same_thread=False)
                        idle[path].execute("PRAGMA schema_version").fetchall()

    event.listen(Engine, "connect", hold)
    try:
        yield
    finally:
        event.remove(Engine, "connect", hold)
        for connection in idle.values():
            connection.close()
