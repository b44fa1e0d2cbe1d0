"""The Dagster instance that `pretok build` records to and `pretok ui` shows."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock
from sqlalchemy import Engine, event

from pretok_assets.environment import environment_defaults
from pretok_assets.store.files import Store
from pretok_assets.store.records import fingerprint
from pretok_assets.tokenizer.published import cache_folder

_SETTINGS = "telemetry:\n  enabled: false\n"
_FOR_COMMANDS = {
    "telemetry": {"enabled": False},
    # Dagster's capture of standard output would fight the progress bars.
    "compute_logs": {
        "module": "dagster.core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}
# This halves the events of each shard. In return, a failed run turns no shard red.
_PLANNED_AT_ONCE = {"DAGSTER_EMIT_PARTITION_SUBSET_IN_PLANNED_EVENTS": "1"}
_SHARDS_PLANNED_SINGLY = 16


def own_home(store: Store) -> Path:
    """A local folder that belongs to this store alone."""
    # Dagster puts the path unescaped into a SQLite URL, where `?` and `%` mean something else.
    fits = store.is_local and set(store.url).isdisjoint("?%")
    cached = cache_folder() / "dagster" / fingerprint(store.url)[:16]
    return Path(store.path(".dagster")) if fits else cached


def dagster_home(store: Store) -> Path:
    """`DAGSTER_HOME` if it is set. Otherwise the store has an instance of its own."""
    if home := os.environ.get("DAGSTER_HOME"):
        return Path(home).expanduser().absolute()
    if not (own_home(store) / "dagster.yaml").exists():
        Store(str(own_home(store))).write("dagster.yaml", _SETTINGS.encode())
    return own_home(store)


def open_instance(store: Store) -> dg.DagsterInstance:
    home = dagster_home(store)
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".pretok-opening"):  # or two commands would race to create its tables
        return dg.DagsterInstance.local_temp(str(home), overrides=_FOR_COMMANDS)


@contextmanager
def cheaper_events(home: Path, shards: int) -> Iterator[None]:
    """The workers wait while Dagster records a run, at some 20 ms an event and ten events a shard.

    Dagster opens its SQLite files anew for each event, and SQLite syncs a file whenever its last
    connection closes. So one idle connection is held to each. A power cut can then cost the last
    events, but not the database.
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
        with environment_defaults(_PLANNED_AT_ONCE if shards > _SHARDS_PLANNED_SINGLY else {}):
            yield
    finally:
        event.remove(Engine, "connect", hold)
        for connection in idle.values():
            connection.close()
