"""Run Dagster's webserver and daemon on one recipe and its store, and leave no process behind.

They get a process group of their own, so that one signal reaches every run as well. All of them
write to one pipe, so the pipe closes only when the last of them has exited.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from filelock import FileLock, Timeout

from pretok_assets.engine.context import RunOptions
from pretok_assets.errors import PretokError, RecipeError, explaining_os_errors
from pretok_assets.io.loopback import HOST, listen
from pretok_assets.orchestration.instance import dagster_home, open_instance, own_home
from pretok_assets.orchestration.location import define
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.extending import read_extended
from pretok_assets.store.files import Store

_MODULE = "pretok_assets.definitions"
_GRACE_SECONDS = 30
_RUN_EVENT = re.compile(r"dagster\S* - \S*(DEBUG|INFO)\S* - ")
_SKIP_SIGN_UP = "mutation { setNuxSeen }"  # or else a newsletter form covers the graph
_RELOAD = "mutation { reloadWorkspace { __typename } }"


def serve(path: Path, options: RunOptions, port: int) -> None:
    """Serve the UI until it is interrupted, and return once all its processes have ended."""
    pipeline = Pipeline(Recipe.load(path), options)
    define(pipeline)  # report a wrong recipe here, rather than in the browser
    with explaining_os_errors(), _only_ui(pipeline.store, port):
        listen(port).close()
        # Create the instance now, or the webserver and the daemon would race to do so.
        open_instance(pipeline.store).dispose()
        _watch_dagster(_start(path, pipeline, port), path, port)


@contextmanager
def _only_ui(store: Store, port: int) -> Iterator[None]:
    """Refuse a second UI on one store, since both daemons would run its schedule."""
    (home := own_home(store)).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(home / "ui.lock", blocking=False):
            (home / "ui.address").write_text(f"http://{HOST}:{port}")
            yield
    except Timeout:
        raise RecipeError(
            f"`pretok ui` is already running on {store.url}, at "
            f"{(home / 'ui.address').read_text()}. Open that, or stop it first."
        ) from None


def _watch_dagster(dagster: subprocess.Popen[str], path: Path, port: int) -> None:
    stopping = _stop_on_signals(dagster.pid)
    threading.Thread(target=_watch_recipe, args=(path, port, stopping), daemon=True).start()
    threading.Thread(target=_stop_after, args=(dagster,), daemon=True).start()
    has_lost_port = False
    for line in dagster.stdout or ():
        if "error while attempting to bind" in line:  # Dagster would go on without its webserver
            has_lost_port = True
            signal.raise_signal(signal.SIGTERM)
        if _RUN_EVENT.search(line):  # run events are shown in the UI
            continue
        with suppress(OSError):  # the terminal may have closed
            print(line, end="", file=sys.stderr, flush=True)
    if has_lost_port:
        raise RecipeError(f"Port {port} was taken while Dagster started. Choose a `--port`.")
    if not stopping.is_set():
        raise PretokError("Dagster stopped by itself. Its last words are above.")


def _start(path: Path, pipeline: Pipeline, port: int) -> subprocess.Popen[str]:
    environment = {
        "PRETOK_RECIPE": str(path.absolute()),
        # Without `--out` the store follows the recipe's name, which may be edited.
        "PRETOK_OUT": pipeline.store.url if pipeline.options.out else "",
        "PRETOK_WORKERS": str(pipeline.options.workers or ""),
        "PRETOK_CLUSTER": pipeline.options.cluster or "",
        "DAGSTER_HOME": str(dagster_home(pipeline.store)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        # Without this, a `tokenize.py` in the current folder would shadow Python's own.
        "PYTHONSAFEPATH": "1",
    }
    # A shell ignores SIGINT in what it starts in the background, and Dagster would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, "-W", "ignore:Function `dev_command`", "-m", "dagster", "dev"]
    command += ["-m", _MODULE, "-h", HOST, "-p", str(port), "-d", str(Path(__file__).parents[2])]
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
    """Interrupt the group at the first signal. Kill it at a second, or after the grace period."""
    stopping = threading.Event()

    def stop(*_: object) -> None:
        _signal(group, signal.SIGKILL if stopping.is_set() else signal.SIGINT)
        stopping.set()
        signal.alarm(_GRACE_SECONDS)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        if signal.getsignal(number) != signal.SIG_IGN:  # under `nohup`, SIGHUP stays ignored
            signal.signal(number, stop)
    return stopping


def _stop_after(dagster: subprocess.Popen[str]) -> None:
    """When `dagster dev` exits, interrupt any processes that it left behind."""
    dagster.wait()
    _signal(dagster.pid, signal.SIGINT)


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, number)


def _watch_recipe(recipe: Path, port: int, stopping: threading.Event) -> None:
    """Print the URL once the UI is up, then reload it whenever the recipe or a base is edited."""
    files = _files_of(recipe, [recipe])
    loaded = [file.read_bytes() for file in files]
    while stopping.is_set() or not _ask(port, _SKIP_SIGN_UP):
        time.sleep(0.5)
    url = f"http://{HOST}:{port}/locations/{_MODULE}/jobs/build"
    print(f"Open {url} in a browser. Ctrl-C stops Dagster.", flush=True)
    while True:
        with suppress(OSError):  # an editor may be replacing it
            files = _files_of(recipe, files)
            if (now := [file.read_bytes() for file in files]) != loaded and _ask(port, _RELOAD):
                loaded = now
        time.sleep(1)


def _files_of(recipe: Path, known: list[Path]) -> list[Path]:
    with suppress(PretokError):  # the UI shows the recipe's error
        return [recipe, *(base.path for base in read_extended(Recipe, recipe)[1])]
    return [recipe, *filter(Path.is_file, known[1:])]


def _ask(port: int, query: str) -> bool:
    body, headers = json.dumps({"query": query}), {"Content-Type": "application/json"}
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port)) as connection:
        connection.request("POST", "/graphql", body, headers)
        return connection.getresponse().status == 200
    return False
