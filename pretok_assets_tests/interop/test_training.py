"""The loader where trainers are, after `pip install --no-deps`. Run by `make test-interop`."""

import json
import re
import socket
import threading
from pathlib import Path

import pytest

from pretok_assets_tests import toys
from pretok_assets_tests.interop.environments import run_in
from pretok_assets_tests.publish.hub_stand_in import HubStandIn
from pretok_assets_tests.sources.servers import Server

pytestmark = pytest.mark.interop
LOADING = Path(__file__).with_name("loading.py")
EXAMPLE = Path(__file__).parents[2] / "examples/train_gpt2.py"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    recipe = toys.write_recipe(
        tmp_path_factory.mktemp("toy"), toys.words(60), output={"rows_per_file": 11}
    )
    return toys.quick_build(recipe, sizes=toys.TINY)


def steps_of_the_second_rank(dataset):
    rows = toys.rows_of(dataset)
    return [rows[first + 3 : first + 6] for first in range(0, len(rows) - 5, 6)]


@pytest.mark.parametrize(
    ("environment", "way"), [("bare", "plain"), ("trainer", "fork"), ("trainer", "spawn")]
)
def test_the_steps_come_in_order(dataset, tmp_path, environment, way):
    printed = run_in(environment, LOADING, way, dataset, folder=tmp_path)
    assert json.loads(printed) == steps_of_the_second_rank(dataset)


def test_an_old_hub_client_reads_them_in_forked_workers(dataset, tmp_path):
    with HubStandIn() as hub:
        hub.create("ada/toy", toys.contents_of(dataset))
        online = hub.environment(tmp_path) | {"HF_HUB_OFFLINE": "0"}
        printed = run_in(
            "trainer", LOADING, "fork", "hf://datasets/ada/toy", folder=tmp_path, **online
        )
    assert json.loads(printed) == steps_of_the_second_rank(dataset)


def test_an_old_fsspec_reads_them_from_a_server_in_forked_workers(dataset, tmp_path):
    with Server() as server:
        server.files = {f"/{name}": data for name, data in toys.contents_of(dataset).items()}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        printed = run_in("trainer", LOADING, "fork", server.url, folder=tmp_path)
        server.shutdown()
    assert json.loads(printed) == steps_of_the_second_rank(dataset)


def test_a_run_stopped_on_two_processes_goes_on_with_one_as_if_unbroken(tmp_path):
    assert toys.pretok("demo", "--out", tmp_path / "demo").returncode == 0

    def train(processes, checkpoint, until):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", processes]
        torchrun += ["--master-addr", "127.0.0.1", "--master-port", port]
        script = [EXAMPLE, "demo/dataset", checkpoint, "--until", until, "--validation-steps", 2]
        printed = run_in("trainer", *torchrun, *script, folder=tmp_path, GLOO_SOCKET_IFNAME="lo")
        return {name: float(loss) for name, loss in re.findall(r"(.+): loss (.+)", printed)}

    unbroken = train(2, "unbroken.pt", 8)
    before, after = train(2, "broken.pt", 4), train(1, "broken.pt", 8)
    assert list(after) == [
        *(f"step {n}" for n in range(4, 8)),
        "validation_code",
        "validation_help",
    ]
    assert before | after == pytest.approx(unbroken, abs=1e-3)
    assert unbroken["step 7"] < unbroken["step 0"] - 1
    assert len(EXAMPLE.read_text().splitlines()) < 80
