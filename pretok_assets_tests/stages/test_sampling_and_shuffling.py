import re

import numpy as np
import pytest

from pretok_assets import PretokError
from pretok_assets_tests.toys import (
    TINY,
    Watcher,
    files_of,
    manifest_of,
    quick_build,
    rows_of,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("without_checks")
ROW_EACH = {"mode": "truncate", "length": 30}


def origins(folder, split="train"):
    return [(s["source"], s["line"]) for row in spans_of(folder, split) for s in row]


def two_sources(tmp_path, a, b, repeats=(1, 1)):
    for name, texts in (("a", a), ("b", b)):
        write_jsonl(tmp_path / name / "part.jsonl", texts)
    return [{"name": n, "path": n, "repeat": r} for n, r in zip("ab", repeats, strict=True)]


def test_the_shuffle_mixes_sources_through_every_file(tmp_path):
    sources = two_sources(tmp_path, words(5000, 1), words(5000, 2))
    recipe = write_recipe(tmp_path, sources=sources, shards=4, pack=ROW_EACH, output={"files": 10})
    ranks = np.array(
        [line + 5000 * (source == "b") for source, line in origins(quick_build(recipe))]
    )
    assert sorted(ranks) == list(range(1, 10_001))
    assert abs(np.corrcoef(ranks, np.arange(10_000))[0, 1]) < 0.05
    assert all(0.44 <= share <= 0.56 for share in (ranks <= 5000).reshape(10, -1).mean(axis=1))


def test_a_smaller_sample_lies_inside_a_larger_one(tmp_path):
    def sample(fraction):
        recipe = write_recipe(tmp_path, words(2000), pack=ROW_EACH, sample={"fraction": fraction})
        return set(origins(quick_build(recipe)))

    small, large = sample(0.1), sample(0.3)
    assert small < large
    assert (len(small), len(large)) == (pytest.approx(200, abs=50), pytest.approx(600, abs=75))


def test_no_document_is_on_both_sides_though_doubled_and_repeated(tmp_path):
    sources = [{"name": "web", "path": "data", "repeat": 3}]
    texts = words(200, shortest=8) * 2
    settings = {"sources": sources, "pack": ROW_EACH, "split": {"test_fraction": 0.2}}
    folder = quick_build(write_recipe(tmp_path, texts, **settings))
    train, test = ([tuple(row) for row in rows_of(folder, split)] for split in ("train", "test"))
    assert test
    assert not set(train) & set(test)
    assert {train.count(row) for row in train} == {6}
    assert {test.count(row) for row in test} == {2}


def test_repeats_give_each_source_its_share(tmp_path):
    sources = two_sources(tmp_path, words(1000, 1, 9, 9), words(1000, 2, 9, 9), (2.5, 0.5))
    folder = quick_build(write_recipe(tmp_path, sources=sources, pack=ROW_EACH))
    copies = np.bincount([line for source, line in origins(folder) if source == "a"])[1:]
    assert set(copies) == {2, 3}
    shares = [source["share"] for source in manifest_of(folder)["ledger"]["sources"].values()]
    assert shares == pytest.approx([5 / 6, 1 / 6], abs=0.02)


def test_dedup_spans_the_corpus_and_the_first_source_wins(tmp_path):
    shared, own = words(20, 1, 6), words(10, 2, 6)
    sources = two_sources(tmp_path, own + shared, shared * 2)[::-1]
    recipe = write_recipe(tmp_path, sources=sources, pack=ROW_EACH, sample={"dedup": True})
    folder = quick_build(recipe, sizes=TINY)
    expected = [("a", n) for n in range(1, 11)] + [("b", n) for n in range(1, 21)]
    assert sorted(origins(folder)) == expected
    assert manifest_of(folder)["ledger"]["documents"] == {"read": 70, "duplicate": 40, "train": 30}


def test_the_ledger_gives_every_document_a_reason(tmp_path):
    write_jsonl(tmp_path / "data" / "part.jsonl", ["a b c d e f g h i", "", "a", None])
    lines = ["{broken", '{"content": "a"}', r'{"text": "a\ud800 b c"}']
    (tmp_path / "data" / "odd.jsonl").write_text("\n".join(lines))
    sources = [{"name": "web", "path": "data", "on_bad_record": "skip"}]
    settings = {"tokenize": {"min_tokens": 3}, "pack": {"mode": "truncate"}}
    ledger = manifest_of(quick_build(write_recipe(tmp_path, sources=sources, **settings)))["ledger"]
    assert ledger["documents"] == {
        "read": 7,
        "empty": 2,
        "skipped_invalid_json": 1,
        "skipped_missing_field": 1,
        "too_short": 1,
        "train": 2,
        "repaired": 1,
    }
    tokens = {"encoded": 16, "too_short": 2, "truncated": 2, "train": 12, "padding": 4}
    assert ledger["tokens"] == tokens


def test_train_rows_is_the_start_of_the_same_order_in_equal_files(tmp_path):
    whole = rows_of(quick_build(write_recipe(tmp_path, words(100))))
    folder = quick_build(write_recipe(tmp_path, output={"train_rows": 50, "files": 4}))
    assert rows_of(folder) == whole[:50]
    assert [file["rows"] for file in manifest_of(folder)["splits"]["train"]["files"]] == [
        12,
        13,
    ] * 2
    assert manifest_of(folder)["ledger"]["rows"]["beyond_train_rows"] == len(whole) - 50


def test_too_few_rows_gives_a_fraction_that_does(tmp_path):
    def build(fraction, rows):
        settings = {"sample": {"fraction": fraction}, "output": {"train_rows": rows}}
        return quick_build(write_recipe(tmp_path, words(2000), **settings))

    with pytest.raises(PretokError, match="asks for 1,000 rows") as caught:
        build(0.1, 1000)
    suggested = float(re.search(r"sample.fraction: ([\d.]+)", str(caught.value))[1])
    assert suggested < 0.5
    assert len(rows_of(build(suggested, 1000))) == 1000
    with pytest.raises(PretokError, match="1 is the most"):
        build(0.5, 10_000)


def test_more_files_than_rows_is_an_error(tmp_path):
    with pytest.raises(PretokError, match="9 files, but there are only 1 train"):
        quick_build(write_recipe(tmp_path, ["a b c d e f g"], output={"files": 9}))


@pytest.mark.slow
def test_files_past_a_thousand_go_into_subfolders_in_order(tmp_path):
    recipe = write_recipe(tmp_path, words(1002), pack=ROW_EACH, output={"rows_per_file": 1})
    files = files_of(quick_build(recipe))
    assert files == sorted(files)
    assert [file.parent.name for file in files] == ["000"] * 1000 + ["001"] * 2


def test_a_split_by_row_takes_the_fraction_as_written(tmp_path):
    split = {"by": "row", "test_fraction": 0.07}
    folder = quick_build(write_recipe(tmp_path, words(100, shortest=7, longest=7), split=split))
    assert (len(rows_of(folder, "test")), len(rows_of(folder))) == (7, 93)


def test_a_new_repeat_or_split_encodes_nothing_again(tmp_path):
    quick_build(write_recipe(tmp_path, words(60)))
    for settings in (
        {"sources": [{"name": "web", "path": "data", "repeat": 2.5}]},
        {"split": {"test_fraction": 0.3, "seed": 4, "validation_documents": 3}},
    ):
        quick_build(write_recipe(tmp_path, **settings), watcher=(watcher := Watcher()))
        assert next(iter(watcher.stage_tasks)) == "mixed"
