"""The Pythons of the environments that `make test-interop` makes."""

import os
import socket
import subprocess

import pytest


def run_in(environment, *arguments, folder, **variables):
    """Run an environment's Python in `folder`, so that it imports its own installed pretok."""
    venvs = os.environ.get("INTEROP_VENVS") or pytest.fail("Run `make test-interop`.")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hub"), "GLOO_SOCKET_IFNAME": "lo"}
    variables = offline | variables
    command = [f"{venvs}-{environment}/bin/python", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(processes, *arguments, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", processes]
    launch += ["--master-addr", "127.0.0.1", "--master-port", port]
    return run_in("frameworks", *launch, *arguments, folder=folder)
