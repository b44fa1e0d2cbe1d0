"""The loader where trainers are, after `pip install --no-deps`. Run by `make test-interop`."""

import json
import math
import re
import threading
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from tokenizers import Tokenizer

from pretok_assets_tests import toys
from pretok_assets_tests.interop.environments import run_in, torchrun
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


@pytest.fixture(scope="module")
def prose(tmp_path_factory):
    """Padded rows of real text. The validation set has fewer rows than a step has ranks."""
    recipe = toys.write_recipe(
        tmp_path_factory.mktemp("prose"),
        [text[:350] for text in topics.values()],
        tokenize={"tokenizer": toys.GPT2},
        pack={"mode": "best_fit", "length": 128},
        split={"validation_documents": 1, "test_fraction": 0.2},
    )
    return toys.quick_build(recipe)


def train(dataset, processes, checkpoint, until):
    printed = torchrun(
        processes, EXAMPLE, dataset, checkpoint, "--until", until, folder=checkpoint.parent
    )
    return {name: float(n) for name, n in re.findall(r"(.+): [a-z ]+ (.+)", printed)}


def test_a_run_stopped_on_two_processes_goes_on_with_one_as_if_unbroken(prose, tmp_path):
    assert len(toys.rows_of(prose, "validation_web")) == 1
    unbroken = train(prose, 2, tmp_path / "unbroken.pt", 6)
    before, after = (train(prose, n, tmp_path / "broken.pt", to) for n, to in ((2, 3), (1, 6)))
    assert list(after) == ["step 3", "step 4", "step 5", "test", "validation_web"]
    assert before | after == pytest.approx(unbroken, abs=1e-3)
    assert unbroken["step 5"] < unbroken["step 0"] - 0.5
    assert len(EXAMPLE.read_text().splitlines()) < 80


def test_an_untrained_model_needs_the_bits_of_a_blind_guess_for_each_token(prose, tmp_path):
    tokenizer = Tokenizer.from_file(str(next(prose.glob("data/*/tokenizer/tokenizer.json"))))
    targets = [
        [id_ for id_ in row[span["start"] :][1 : span["length"]] if id_ != 50256]
        for row, spans in zip(
            toys.rows_of(prose, "test"), toys.spans_of(prose, "test"), strict=True
        )
        for span in spans
    ]
    bits = sum(map(len, targets)) * math.log2(50257)
    expected = bits / len("".join(tokenizer.decode_batch(targets)).encode())
    assert train(prose, 1, tmp_path / "new.pt", 0)["test"] == pytest.approx(expected, rel=0.02)
