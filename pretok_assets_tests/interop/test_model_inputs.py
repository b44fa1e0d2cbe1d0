"""`model_inputs` keeps documents apart in transformers' own models. Run by `make test-interop`."""

import json
from pathlib import Path

import pytest

from pretok_assets_tests import toys
from pretok_assets_tests.interop.environments import run_in

pytestmark = pytest.mark.interop
ATTENDING = Path(__file__).with_name("attending.py")


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_a_documents_logits_and_loss_do_not_depend_on_its_neighbours(tmp_path, mode):
    settings = {"tokenize": {"eos": "none"}, "pack": {"mode": mode, "length": 24}}
    dataset = toys.quick_build(toys.write_recipe(tmp_path, toys.words(20), **settings))
    spans = [[[span["start"], span["length"]] for span in row] for row in toys.spans_of(dataset)]
    assert any(sum(row[-1]) < 24 for row in spans) == (mode == "best_fit")

    found = json.loads(run_in("frameworks", ATTENDING, dataset, json.dumps(spans), folder=tmp_path))
    assert len(found["changes"]) == 8
    assert {way: both for way, both in found["changes"].items() if not max(both) < 1e-4} == {}
    assert min(found["without"]) > 1e-4
    ours, theirs = found["flash"]
    assert ours == theirs
    plain, masked = found["labels"]
    assert masked == [[-100 if n % 2 else id_ for n, id_ in enumerate(row)] for row in plain]
    assert found["loss of no rows"] == 0


def test_transformers_4_is_refused_since_it_would_not_keep_them_apart(tmp_path):
    dataset = toys.quick_build(toys.write_recipe(tmp_path, toys.words(20)))
    program = f"""
import transformers
from pretok_assets import Loader, PretokError, model_inputs
try:
    Loader({str(dataset)!r}, 2, transform=model_inputs)[0]
except PretokError as error:
    print(error)"""
    assert "Upgrade to transformers 5" in run_in("trainer", "-c", program, folder=tmp_path)
