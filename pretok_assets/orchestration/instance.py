"""The Dagster instance that `pretok build` records to and `pretok ui` shows."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.storage.event_log.sqlite.sqlite_event_log import (
    INDEX_SHARD_NAME,
    SqliteEventLogStorage,
)
from sqlalchemy import Engine, create_engine, event

from pretok_assets.store.files import Store
from pretok_assets.store.records import fingerprint
from pretok_assets.tokenizer.published import cache_folder

_SETTINGS = "telemetry:\n  enabled: false\n"
_NO_CAPTURE = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}


def dagster_home(store: Store) -> Path:
    """`DAGSTER_HOME` if it is set. Otherwise the store has an instance of its own."""
    if home := os.environ.get("DAGSTER_HOME"):
        return Path(home).expanduser().absolute()
    cached = cache_folder() / "dagster" / fingerprint(store.url)[:16]
    # Dagster puts the path unescaped into a SQLite URL, where `?` and `%` mean something else.
    fits = store.is_local and set(store.url).isdisjoint("?%")
    home_folder = Path(store.path(".dagster")) if fits else cached
    if not (home_folder / "dagster.yaml").exists():
        Store(str(home_folder)).write("dagster.yaml", _SETTINGS.encode())
    return home_folder


@contextmanager
def open_instance(store: Store) -> Iterator[dg.DagsterInstance]:
    """Without Dagster's capture of standard output, which would fight the progress bars."""
    os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
    home = dagster_home(store)
    home.mkdir(parents=True, exist_ok=True)
    instance = dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE})
    with instance, ExitStack() as engines:
        if type(log := instance.event_log_storage) is SqliteEventLogStorage:
            _keep_connections(log, engines)
        yield instance


def _keep_connections(log: Any, engines: ExitStack) -> None:
    """Dagster makes a new engine and syncs the disk for each event, while the workers wait.

    That is three quarters of its time in a build. In SQLite's WAL mode a power cut can now cost
    the last events, but not the database.
    """
    connect_afresh = log.run_connection

    @cache
    def engine_for(shard: str) -> Engine:
        with connect_afresh(shard):  # creates its tables
            engine = create_engine(log.conn_string_for_shard(shard), connect_args={"timeout": 60})
        event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = NORMAL"))
        engines.callback(engine.dispose)
        return engine

    log.run_connection = lambda run_id: engine_for(run_id).begin()
    log.index_connection = lambda: engine_for(INDEX_SHARD_NAME).begin()
