"""The loader in real frameworks' own loops. Run by `make test-interop`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pretok_assets_tests import toys
from pretok_assets_tests.interop.environments import run_in, torchrun
from pretok_assets_tests.pages import ROOT, blocks_of

pytestmark = pytest.mark.interop
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """25 steps of 4 rows, with a file for each step. An older build has 30 other steps."""
    folder = tmp_path_factory.mktemp("toy")
    for seed, rows in ((1, 120), (0, 100)):
        output = {"rows_per_file": 4, "train_rows": rows}
        built = toys.quick_build(
            toys.write_recipe(folder, toys.words(100), seed=seed, output=output)
        )
    return built


@pytest.fixture
def guide(dataset, tmp_path):
    """Save the guide's scripts, and give the dataset that they open."""
    for block in blocks_of(ROOT / "docs/guides/frameworks.md"):
        if block.file_name:
            (tmp_path / block.file_name).write_text(block.text, encoding="utf-8")
    return shutil.copytree(dataset, tmp_path / "builds/tutorial/dataset")


@pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning", "torchdata"])
def test_a_run_on_two_processes_goes_on_with_one_and_gets_the_traced_rows(
    dataset, guide, framework, tmp_path, run
):
    idx_of = {tuple(row): idx for idx, row in enumerate(toys.rows_of(dataset))}
    assert len(idx_of) == 100

    def train(processes, steps):
        torchrun(processes, HERE / "watching.py", f"with_{framework}.py", steps, folder=tmp_path)
        logs = [tmp_path / f"rank-{rank}.jsonl" for rank in range(processes)]
        ranks = [list(map(json.loads, log.read_text().splitlines())) for log in logs]
        logs[0].unlink()
        return [
            [idx_of[tuple(row)] for part in step for row in part]
            for step in zip(*ranks, strict=True)
        ]

    seen = train(2, 4)
    for path in toys.files_of(guide)[:4]:
        path.unlink()
    seen += train(1, 8)
    traces = (run("trace", dataset, "--step", s, "--batch-size", 4, "--json") for s in range(8))
    assert seen == [[row["idx"] for row in json.loads(trace.out)] for trace in traces]


@pytest.mark.parametrize("framework", ["trainer", "lightning"])
def test_a_run_that_stopped_at_an_epochs_end_begins_the_next_on_its_own_build(
    dataset, guide, framework, tmp_path
):
    (older,) = {path.name for path in guide.glob("data/*")} - {toys.manifest_of(guide)["build"]}
    shared = (tmp_path / "tiny.py").read_text()
    for steps, text in ((30, shared.replace('/dataset"', f'/dataset@{older}"')), (32, shared)):
        (tmp_path / "tiny.py").write_text(text)
        torchrun(1, HERE / "watching.py", f"with_{framework}.py", steps, folder=tmp_path)
    seen = (tmp_path / "rank-0.jsonl").read_text().splitlines()
    assert (len(set(seen)), seen[30:]) == (30, seen[:2])


def test_torchtitan_builds_the_loader_and_checkpoints_it(dataset, guide, tmp_path):
    program = """
import json, torch.distributed.checkpoint as checkpoint
from with_torchtitan import PretokLoader

def build(rank, ranks):
    config = PretokLoader.Config(dataset="builds/tutorial/dataset")
    sizes = {"local_batch_size": 4 // ranks, "seq_len": 7, "snapshot_every_n_steps": None}
    return config.build(dp_rank=rank, dp_world_size=ranks, tokenizer=None, **sizes)

first, second = build(1, 2), build(0, 1)
next(iter(first))
checkpoint.save({"dataloader": first}, checkpoint_id="run")
checkpoint.load({"dataloader": second}, checkpoint_id="run")
inputs, labels = next(iter(second))
print(json.dumps([inputs["input"].tolist(), inputs["positions"].tolist(), labels.tolist()]))"""
    ids, positions, labels = json.loads(run_in("frameworks", "-c", program, folder=tmp_path))
    rows, spans = toys.rows_of(dataset)[4:8], toys.spans_of(dataset)[4:8]
    within = [[n for span in row for n in range(span["length"])] for row in spans]
    assert (ids, positions) == ([row[:-1] for row in rows], [row[:-1] for row in within])
    assert labels == [
        [id_ if n else -100 for id_, n in zip(*row, strict=True)][1:]
        for row in zip(rows, within, strict=True)
    ]


def outcomes(folder, rank=0):
    """An error is reduced to the fault that it names, once it is seen to show what to do."""
    found = json.loads((folder / f"rank-{rank}.json").read_text())
    for way, outcome in found.items():
        if isinstance(outcome, str):
            assert re.search("the loader itself|`world_size`|DATASET@", outcome), outcome
            (found[way],) = (fault for fault in FAULTS if fault in outcome)
    return found


FAULTS = ORDER, BATCHED, STATE, LATE, PREPARED, WRAPPED, NO_RANK, REBUILT = (
    "out of turn",
    "making batches out of",
    "cannot know how many steps",
    "A state was loaded after",
    "Accelerate's `prepare`",
    "looping over this loader",
    "would get the same rows",
    "This state needs the build",
)
ALL, REST = list(range(25)), [22, 23, 24]


def test_each_wiring_gives_the_right_steps_or_says_how_to(dataset, tmp_path):
    (older,) = {path.name for path in dataset.glob("data/*")} - {toys.manifest_of(dataset)["build"]}
    run_in("frameworks", HERE / "wirings.py", dataset, f"{dataset}@{older}", folder=tmp_path)
    assert outcomes(tmp_path) == {
        "own workers": [ALL[4:], ALL],
        "sampler, resumed": [REST],
        "sampler, resumed, two loops": ORDER,
        "no sampler, two loops": [ALL, ALL],
        "no sampler, resumed": ORDER,
        "shuffled": ORDER,
        "batched": BATCHED,
        "state, no workers": STATE,
        "state, forked": STATE,
        "state, spawned": STATE,
        "state loaded late": LATE,
        "iterable, workers": WRAPPED,
        "iterable, accelerate": WRAPPED,
        "accelerate, resumed": PREPARED,
        "accelerate, the loader": [REST],
        "trainer": PREPARED,
        "lightning, resumed": [REST, ALL, ALL],
        "lightning, resumed at an end": [ALL, ALL],
        "lightning, rebuilt": REBUILT,
        "torchdata, rebuilt": REBUILT,
        "torchdata, workers, rebuilt": REBUILT,
        "torchdata, between loops": [ALL],
        "torchdata, second loop": [ALL[1:]],
        "torchdata": [REST, ALL, ALL],
        "torchdata, workers": [REST, ALL, ALL],
        "torchdata, start_step": [ALL[10:]],
        "torchdata, start_step and sampler": ORDER,
    }


def test_no_wiring_on_two_processes_divides_the_steps_again(dataset, tmp_path):
    torchrun(2, HERE / "wirings.py", dataset, folder=tmp_path)
    expected = {
        "no rank": NO_RANK,
        "accelerate": PREPARED,
        "accelerate, batch of 1": PREPARED,
        "lightning": ORDER,
    }
    assert [outcomes(tmp_path, rank) for rank in range(2)] == [expected, expected]
