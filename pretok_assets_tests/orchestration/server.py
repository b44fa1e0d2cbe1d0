"""The real webserver and daemon, in a process of their own that never outlives a test."""

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import dagster as dg
import psutil
import requests

from pretok_assets_tests.browser import HOST, PATIENCE_SECONDS

_MARK = "PRETOK_TEST_SERVER"


def until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.5)
    return outcome


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    mark: str
    """A value in the environment of every process that it starts, to find even the orphans."""
    instance: dg.DagsterInstance | None = None

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def is_up(self):
        assert self.process.poll() is None, "The server has stopped."
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def ask(self, query):
        reply = requests.post(
            f"{self.url}/graphql", json={"query": query}, timeout=PATIENCE_SECONDS
        )
        return reply.json()["data"]

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_MARK) == self.mark:
                    found.append(process)
        return found

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE_SECONDS)

    @contextmanager
    def awaiting(self, count=1):
        """Gives a list that, once the block has ended, holds the finished runs that it started."""
        known, runs = set(self.instance.get_run_ids()), []
        yield runs

        def finished():
            runs[:] = [run for run in self.instance.get_runs() if run.run_id not in known]
            return len(runs) >= count and all(run.is_finished for run in runs)

        until(finished, f"{count} finished runs")


@contextmanager
def serving(module, *arguments, home, cwd=None, **environment):
    """`python -P -m module arguments --port N`, with the instance that it keeps in `home`."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    mark = uuid.uuid4().hex
    command = [sys.executable, "-P", "-m", module, *map(str, arguments), "--port", str(port)]
    process = subprocess.Popen(command, cwd=cwd, env=os.environ | environment | {_MARK: mark})
    server = Server(process, port, mark)
    try:
        until(server.is_up, "the webserver")
        with dg.DagsterInstance.from_config(str(home)) as server.instance:
            yield server
    finally:
        while survivors := server.processes():
            for survivor in survivors:
                with suppress(psutil.Error):
                    survivor.kill()
        process.wait()


def pretok_ui(recipe, hub, workers=1, cwd=None):
    environment = hub.environment(recipe.parent)
    home = recipe.parent / "builds/toy/.dagster"
    return serving(
        "pretok_assets", "ui", recipe, "--workers", workers, home=home, cwd=cwd, **environment
    )
