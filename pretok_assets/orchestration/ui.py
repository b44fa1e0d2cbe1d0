"""Hand this process over to Dagster's webserver and daemon, on one recipe and its store."""

import os
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

from pretok_assets.errors import RecipeError
from pretok_assets.orchestration.automation import retire_stale
from pretok_assets.orchestration.instance import dagster_home, open_instance
from pretok_assets.orchestration.location import define
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.recipe import Recipe
from pretok_assets.stages.session import Placement

HOST = "127.0.0.1"


def serve(path: Path, placement: Placement, port: int) -> NoReturn:
    pipeline = Pipeline(Recipe.load(path), placement)
    define(pipeline)
    store = placement.store(pipeline.recipe)
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise RecipeError(
            f"Port {port} is not free ({error.strerror}). Choose a `--port`."
        ) from None
    with open_instance(store) as instance:
        retire_stale(instance, pipeline)
    environment = {
        "PRETOK_RECIPE": str(path.absolute()),
        "PRETOK_OUT": store.url,
        "PRETOK_WORKERS": str(placement.workers or ""),
        "PRETOK_CLUSTER": placement.cluster or "",
        "DAGSTER_HOME": str(dagster_home(store)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    # A shell ignores SIGINT in what it starts in the background, and Dagster would inherit that.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "dagster", "dev", "-m", "pretok_assets.definitions"]
    os.execve(sys.executable, [*command, "-h", HOST, "-p", str(port)], os.environ | environment)
