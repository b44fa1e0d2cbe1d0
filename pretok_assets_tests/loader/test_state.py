"""A state resumes on any number of ranks, and on another build only if that begins alike."""

import json
import shutil
from itertools import islice

import pytest

from pretok_assets import Loader, PretokError
from pretok_assets_tests import toys
from pretok_assets_tests.quality.test_verify import edit_manifest

pytestmark = pytest.mark.usefixtures("without_checks")
TEXTS = toys.words(300)


def state_after(dataset, steps, **options):
    loader = Loader(dataset, 4, **options)
    assert len(list(islice(iter(loader), steps))) == steps
    return json.loads(json.dumps(loader.state_dict()))


def resumed(dataset, state, **options):
    loader = Loader(dataset, **{"batch_size": 4} | options)
    loader.load_state_dict(state)
    return loader


def phases(*tokens):
    return [{"name": f"p{n}", "tokens": t, "weights": {"web": 1}} for n, t in enumerate(tokens)]


def build(folder, **settings):
    return toys.quick_build(toys.write_recipe(folder, TEXTS, **settings))


def test_a_state_counts_what_was_handed_out_and_loads_on_other_ranks(sealed):
    state = state_after(sealed, 3, rank=3, world_size=4)
    assert state == state_after(sealed, 3) == Loader(sealed, 4).state_dict(step=3)
    assert (state["build"], state["step"]) == (toys.manifest_of(sealed)["build"], 3)
    loader = resumed(sealed, state, rank=1, world_size=2)
    assert loader.start_step == 3
    assert loader.state_dict() == state
    assert next(iter(loader))["idx"].tolist() == [14, 15]


def test_a_state_applies_to_the_next_loop_only(sealed):
    steps = len(Loader(sealed, 4))
    loader = resumed(sealed, state_after(sealed, steps - 3))
    loops = [(loader.start_step, [loader.start_step for _ in loader]) for _ in range(3)]
    assert loops == [(steps - 3, [steps - 3] * 3), (0, [0] * steps), (0, [0] * steps)]
    assert loader.state_dict()["step"] == steps


def test_a_loop_that_is_under_way_cannot_ignore_a_loaded_state(sealed):
    loader = Loader(sealed, 4)
    next(batches := iter(loader))
    loader.load_state_dict(state_after(sealed, 5))
    with pytest.raises(PretokError, match="Begin a new loop"):
        next(batches)
    assert next(iter(loader))["idx"][0] == 20


def test_a_finished_run_resumes_with_nothing_left(sealed):
    assert list(resumed(sealed, state_after(sealed, len(Loader(sealed, 4))))) == []


def test_a_state_of_another_batch_size_split_or_kind_is_refused(sealed):
    state = state_after(sealed, 3)
    for options, given, message in [
        ({"batch_size": 2}, state, "saved with batch_size=4, after 12 rows"),
        ({"split": "test"}, state, "saved with split='train'"),
        ({}, {"step": 3}, "not what `Loader.state_dict"),
        ({}, state | {"step": None}, "not what `Loader.state_dict"),
        ({}, state | {"format_version": 2}, "Upgrade pretok"),
    ]:
        with pytest.raises(PretokError, match=message):
            resumed(sealed, given, **options)


def test_later_phases_may_change_but_not_one_that_was_begun(tmp_path):
    first = build(tmp_path, mix=phases(800, 400), output={"files": 3})
    states = {steps: state_after(first, steps) for steps in (1, 25, 26)}
    second = build(tmp_path, mix=phases(800, 480, 400), output={"files": 3})
    assert toys.manifest_of(second)["build"] != states[1]["build"]
    assert resumed(second, states[1]).start_step == 1
    assert next(iter(resumed(second, states[25])))["idx"][0] == 100
    assert [resumed(second, states[steps]).build for steps in (25, 26)] == [
        toys.manifest_of(second)["build"],
        states[26]["build"],
    ]


def test_more_or_fewer_rows_of_the_same_order_are_the_same_start(tmp_path):
    short, long = (build(tmp_path / str(n), output={"train_rows": n}) for n in (100, 333))
    for steps in range(26):
        assert resumed(long, state_after(short, steps)).start_step == steps
    assert resumed(short, state_after(long, 20)).start_step == 20
    with pytest.raises(PretokError, match="does not begin with the same rows"):
        resumed(short, state_after(long, 26))


def test_another_seed_is_refused_from_the_first_step(tmp_path):
    first, second = (build(tmp_path / str(seed), seed=seed) for seed in (1, 2))
    assert resumed(second, state_after(first, 0)).start_step == 0
    with pytest.raises(PretokError, match=toys.manifest_of(first)["build"]):
        resumed(second, state_after(first, 1))


def test_a_manifest_without_prefix_hashes_resumes_only_its_own_build(tmp_path):
    new = build(tmp_path, output={"files": 2})
    old = shutil.copytree(build(tmp_path / "old"), tmp_path / "copy")
    edit_manifest(old, lambda manifest: manifest.pop("prefix_hashes"))
    assert resumed(old, state_after(old, 2)).start_step == 2
    assert resumed(old, state_after(new, 2)).start_step == 2
    with pytest.raises(PretokError, match="cannot be compared"):
        resumed(new, state_after(old, 2))
