"""A real `dask scheduler`, and `dask worker` processes, on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pretok_assets_tests.toys import wait_for

ROOT = Path(__file__).parents[1]
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, stack, folder):
        self._stack, self._contact, self._workers = stack, folder / "scheduler.json", 0
        self.scheduler = self._start("scheduler", "--port", "0")
        wait_for(lambda: self._contact.exists() and self._contact.read_text().endswith("}"))
        self.address = json.loads(self._contact.read_text())["address"]

    def add_workers(self, count, first_on_path=ROOT):
        arguments = "worker", "--nthreads", "1", "--no-nanny"
        added = [self._start(*arguments, first_on_path=first_on_path) for _ in range(count)]
        self._await_workers(count)
        return added

    def remove(self, worker):
        worker.kill()
        self._await_workers(-1)

    def _await_workers(self, more):
        from distributed import Client

        self._workers += more
        with Client(self.address, set_as_default=False) as client:
            wait_for(lambda: len(client.nthreads()) == self._workers)

    def _start(self, *arguments, first_on_path=ROOT):
        command = [sys.executable, "-P", "-m", "dask", *arguments, *_LOOPBACK]
        process = subprocess.Popen(
            [*command, "--scheduler-file", self._contact],
            env=os.environ | {"PYTHONPATH": str(first_on_path)},
            stderr=subprocess.DEVNULL,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@contextmanager
def dask_cluster(folder):
    with ExitStack() as stack:
        yield Cluster(stack, folder)


def scribble(path):
    """A task that never ends."""
    while True:
        with path.open("a") as file:
            file.write(".")
        time.sleep(0.02)
