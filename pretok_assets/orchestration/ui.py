"""Run Dagster's webserver and daemon on one recipe and its store, and leave no process behind.

They get a process group of their own, so that one signal reaches every run as well. All of them
write to one pipe, which therefore ends only when the last of them has gone.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from pretok_assets.errors import PretokError, RecipeError, explaining_os_errors
from pretok_assets.orchestration.instance import dagster_home, open_instance
from pretok_assets.orchestration.location import define
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.recipe import Recipe
from pretok_assets.stages.session import Placement

HOST = "127.0.0.1"
_MODULE = "pretok_assets.definitions"
_GRACE_SECONDS = 30
_SKIP_SIGN_UP = "mutation { setNuxSeen }"  # or else a newsletter form covers the graph
_RELOAD = "mutation { reloadWorkspace { __typename } }"


def serve(path: Path, placement: Placement, port: int) -> None:
    """Returns once it has been interrupted and everything that it started has ended."""
    pipeline = Pipeline(Recipe.load(path), placement)
    define(pipeline)  # a wrong recipe is better told here than in the browser
    _require_free(port)
    with explaining_os_errors(), open_instance(pipeline.store):
        pass  # or else the webserver and the daemon would race to create it
    dagster = _start(path, pipeline, port)
    stopping = _stop_on_signals(dagster.pid)
    threading.Thread(target=_attend, args=(path, port), daemon=True).start()
    threading.Thread(target=_stop_after, args=(dagster,), daemon=True).start()
    for line in dagster.stdout or ():
        with suppress(OSError):  # the terminal may have closed
            print(line, end="", file=sys.stderr, flush=True)
    if not stopping.is_set():
        raise PretokError("Dagster stopped by itself. Its last words are above.")


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise RecipeError(f"Port {port} is not free ({reason}). Choose a `--port`.") from None


def _start(path: Path, pipeline: Pipeline, port: int) -> subprocess.Popen[str]:
    environment = {
        "PRETOK_RECIPE": str(path.absolute()),
        "PRETOK_OUT": pipeline.store.url,
        "PRETOK_WORKERS": str(pipeline.placement.workers or ""),
        "PRETOK_CLUSTER": pipeline.placement.cluster or "",
        "DAGSTER_HOME": str(dagster_home(pipeline.store)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    # A shell ignores SIGINT in what it starts in the background, and Dagster would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, "-W", "ignore:Function `dev_command`", "-m", "dagster", "dev"]
    command += ["-m", _MODULE, "-h", HOST, "-p", str(port)]
    return subprocess.Popen(
        [*command, "--log-level", "warning"],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        process_group=0,
    )


def _stop_on_signals(group: int) -> threading.Event:
    """The first signal interrupts. A second, or the end of the grace, kills."""
    stopping = threading.Event()

    def stop(*_: object) -> None:
        _signal(group, signal.SIGKILL if stopping.is_set() else signal.SIGINT)
        stopping.set()
        signal.alarm(_GRACE_SECONDS)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as `nohup` leaves SIGHUP
            signal.signal(number, stop)
    return stopping


def _stop_after(dagster: subprocess.Popen[str]) -> None:
    """Should `dagster dev` die, what it started must not go on without it."""
    dagster.wait()
    _signal(dagster.pid, signal.SIGINT)


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, number)


def _attend(recipe: Path, port: int) -> None:
    """Say when the UI is up, then reload the definitions whenever the recipe is edited."""
    loaded = recipe.read_bytes()
    while not _ask(port, _SKIP_SIGN_UP):
        time.sleep(0.5)
    url = f"http://{HOST}:{port}/locations/{_MODULE}/jobs/build"
    print(f"Open {url} in a browser. Ctrl-C stops Dagster.", flush=True)
    while True:
        with suppress(OSError):  # an editor may be replacing it
            if (now := recipe.read_bytes()) != loaded and _ask(port, _RELOAD):
                loaded = now
        time.sleep(1)


def _ask(port: int, query: str) -> bool:
    body, headers = json.dumps({"query": query}), {"Content-Type": "application/json"}
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port)) as connection:
        connection.request("POST", "/graphql", body, headers)
        return connection.getresponse().status == 200
    return False
