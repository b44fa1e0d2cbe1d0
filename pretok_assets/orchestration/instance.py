"""The Dagster instance that `pretok build` records to and `pretok ui` shows."""

import os
from pathlib import Path

import dagster as dg
from filelock import FileLock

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
