"""The Dagster instance that `pretok build` records to and `pretok ui` shows."""

import os
from pathlib import Path

import dagster as dg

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
    remote = cache_folder() / "dagster" / fingerprint(store.url)[:16]
    home_folder = Path(store.path(".dagster")) if store.is_local else remote
    if not (home_folder / "dagster.yaml").exists():
        Store(str(home_folder)).write("dagster.yaml", _SETTINGS.encode())
    return home_folder


def open_instance(store: Store) -> dg.DagsterInstance:
    """Without Dagster's capture of standard output, which would fight the progress bars."""
    os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
    home = dagster_home(store)
    home.mkdir(parents=True, exist_ok=True)
    return dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE})
