"""`pretok diff`, against sets made from the two datasets' rows and provenance."""

import json

import pytest

from pretok_assets_tests.plain.runs import held_out_in, texts_in
from pretok_assets_tests.store.test_earlier_releases import unpack
from pretok_assets_tests.toys import (
    files_of,
    manifest_of,
    quick_build,
    rows_of,
    words,
    write_jsonl,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("without_checks")
TEXTS = words(120, shortest=6)


def test_it_counts_what_changed_without_reading_a_token(tmp_path, run):
    split = {"validation_documents": 8, "test_fraction": 0.1}
    a = quick_build(write_recipe(tmp_path, TEXTS, name="a", split=split))
    write_jsonl(tmp_path / "more/more.jsonl", added := words(30, seed=1, shortest=6))
    sources = [{"name": "web", "path": "data", "repeat": 0.8}, {"name": "more", "path": "more"}]
    b = quick_build(write_recipe(tmp_path, name="b", split=split | {"seed": 1}, sources=sources))
    for file in (*files_of(a), *files_of(b), *files_of(a, "test")):
        file.unlink()

    found, in_a, in_b = json.loads(run("diff", a, b, "--json").out), texts_in(a), texts_in(b)
    assert found["recipe"] == {
        "name": ["a", "b"],
        "sources": [["web"], ["web", "more"]],
        "sources.web.repeat": [1, 0.8],
        "split.seed": [None, 1],
    }
    counts = {"added": len(in_b - in_a), "removed": len(in_a - in_b), "same": len(in_a & in_b)}
    assert found["documents"] == counts
    assert found["sources"]["web"]["added"] + found["sources"]["more"]["added"] == counts["added"]
    assert found["ledger"]["read"]["documents"] == [len(TEXTS), len(TEXTS + added)]
    crossed = [
        len(set().union(*held_out_in(x).values()) & texts_in(y)) for x, y in ((a, b), (b, a))
    ]
    assert (found["held_out_to_train"], found["same_rows"]) == (sum(crossed), 0)
    shown = run("diff", a, b).out
    assert "split.seed: null in A, 1 in B" in shown
    assert "B trains on {} texts that A holds out, and A on {} texts".format(*crossed) in shown


def test_it_finds_the_first_row_that_differs_between_two_versions(tmp_path, run):
    def built(*tokens):
        mix = [{"name": f"p{n}", "tokens": t, "weights": {"web": 1}} for n, t in enumerate(tokens)]
        folder = quick_build(write_recipe(tmp_path, TEXTS, mix=mix))
        return f"{folder}@{manifest_of(folder)['build']}", rows_of(folder)

    (short, _), (a, of_a), (b, of_b) = built(400), built(400, 200), built(400, 600)
    first = next(n for n, row in enumerate(of_a) if row != of_b[n])
    assert f"The first train row that differs is row {first}." in run("diff", a, b).out
    assert (
        "The first 50 train rows are the same. A has 50, and B has 125" in run("diff", short, b).out
    )
    same = json.loads(run("diff", a, a, "--json").out)
    assert (same["recipe"], same["same_rows"], same["held_out_to_train"]) == ({}, 75, 0)


@pytest.mark.parametrize("release", ["077c359", "55f561a"])
def test_a_dataset_of_an_earlier_release_has_the_same_recipe_as_its_rebuild(tmp_path, release, run):
    recipe, folder = unpack(release, tmp_path)
    old = f"{folder}@{manifest_of(folder)['build']}"
    found = json.loads(run("diff", old, quick_build(recipe), "--json").out)
    assert all(key.endswith(".path") for key in found["recipe"])  # `unpack` changes those
    assert found["documents"]["same"] > found["documents"]["added"]
