"""Small inputs whose right rows are worked out by hand. Rows come out shuffled, so are sorted."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pretok_assets import PretokError
from pretok_assets.pack.packing import lay_out
from pretok_assets.recipe.model import Pack
from pretok_assets.store.sizes import Geometry, Sizes
from pretok_assets_tests.toys import (
    EOS,
    ROOMY,
    manifest_of,
    quick_build,
    rows_of,
    run_stages,
    session_on,
    sql,
    words,
    write_recipe,
    write_tokenizer,
)

pytestmark = pytest.mark.usefixtures("without_checks")


@pytest.mark.parametrize("batch_documents", [1, 3, 100])
def test_no_tail_is_lost_between_batches(tmp_path, batch_documents):
    recipe = write_recipe(tmp_path, ["a b", "c d", "e f", "g h"], pack={"length": 4})
    sizes = replace(Sizes(), batch_documents=batch_documents, block_documents=batch_documents)
    rows = rows_of(quick_build(recipe, sizes=sizes))
    assert [len(row) for row in rows] == [4, 4, 4]
    assert sorted(id_ for row in rows for id_ in row) == [*range(1, 9), *[EOS] * 4]


@pytest.mark.parametrize(
    ("mode", "rows", "lost"),
    [("chunk", [[1, 2, 3, 4, 5], [6, EOS, 0, 0, 0]], None), ("truncate", [[1, 2, 3, 4, 5]], 2)],
)
def test_a_long_document_is_chunked_or_its_loss_reported(tmp_path, mode, rows, lost):
    folder = quick_build(write_recipe(tmp_path, ["a b c d e f"], pack={"length": 5, "mode": mode}))
    assert sorted(rows_of(folder)) == rows
    assert manifest_of(folder)["ledger"]["tokens"].get("truncated") == lost


@pytest.mark.parametrize(("length", "lengths"), [(5, [3, 2, 4, 1]), (2049, [1025, 1024, 2048, 1])])
def test_best_fit_fills_rows_at_lengths_of_a_power_of_two_plus_one(length, lengths):
    layout = lay_out(np.array(lengths), Pack(length=length, mode="best_fit"), 1024)
    assert (layout.row.tolist(), layout.document.tolist()) == ([0, 0, 1, 1], [2, 3, 0, 1])


def test_best_fit_cuts_only_what_is_longer_than_a_row():
    lengths = np.random.default_rng(0).integers(1, 5000, 3000)
    layout = lay_out(lengths, Pack(length=2049, mode="best_fit"), 1024)
    assert np.array_equal(np.bincount(layout.document), -(-lengths // 2049))
    assert np.array_equal(np.bincount(layout.document, layout.length), lengths)
    assert np.bincount(layout.row, layout.length).max() == 2049


def test_padding_is_known_by_length_when_it_is_eos(tmp_path):
    pack = {"length": 8, "mode": "best_fit", "pad": "<|endoftext|>"}
    columns = ["labels", "position_ids", "segment_ids"]
    folder = quick_build(
        write_recipe(tmp_path, ["a b c", "d"], pack=pack, output={"columns": columns})
    )
    assert {name: rows_of(folder, column=name) for name in manifest_of(folder)["columns"]} == {
        "input_ids": [[1, 2, 3, EOS, 4, EOS, EOS, EOS]],
        "idx": [0],
        "attention_mask": [[1, 1, 1, 1, 1, 1, 0, 0]],
        "labels": [[1, 2, 3, EOS, 4, EOS, -100, -100]],
        "position_ids": [[0, 1, 2, 3, 0, 1, 0, 0]],
        "segment_ids": [[1, 1, 1, 1, 2, 2, 0, 0]],
    }


@pytest.mark.parametrize("id_", [65535, 65536, 70000])
def test_a_large_id_does_not_wrap(tmp_path, id_):
    write_tokenizer(tmp_path / "toy.json", more_words={"?": id_})  # which any long word becomes
    folder = quick_build(write_recipe(tmp_path, ["a big"], pack={"length": 3}))
    assert rows_of(folder) == [[1, id_, EOS]]


@pytest.mark.parametrize(("texts", "tokens"), [(["a b", "c"], 5), ([""], 0), ([], 0)])
def test_too_small_a_corpus_says_how_many_tokens_it_had(tmp_path, texts, tokens):
    with pytest.raises(PretokError, match=f"(?s)gave {tokens} tokens.*one row of 8.*add text"):
        quick_build(write_recipe(tmp_path, texts))


def test_buckets_fit_in_memory_at_any_scale():
    buckets = Geometry().buckets
    assert buckets(420 * 10**9, 10**9, 2049, 100) == 12_517
    assert buckets(3 * 10**6, 10**6, 2049, 1) == 4  # many tiny documents
    assert buckets(5 * 2049 * 1000, 10, 2049, 8) == 5  # each keeps 1,000 rows
    assert buckets(10, 1, 2049, 8) == 1


def test_only_the_end_of_a_split_is_lost_however_many_buckets_it_has(tmp_path):
    settings = {"sample": {"dedup": True}, "split": {"test_fraction": 0.3}, "pack": {"length": 30}}
    recipe = write_recipe(tmp_path, ["a"] * 500 + words(80), **settings)
    folder = quick_build(recipe, sizes=ROOMY)
    counted = (
        "SELECT side, sum(amount) FROM ledger WHERE quantity = '{}' AND item = '{}' GROUP BY 1"
    )
    buckets, tokens = (
        dict(sql(recipe, counted.format(*each), sizes=ROOMY))
        for each in (("buckets", "packed"), ("tokens", "mixed"))
    )
    for split in ("train", "test"):
        assert buckets[split] > 3
        assert len(rows_of(folder, split)) == tokens[split] // 30


def test_a_task_of_the_test_split_spans_about_as_much_of_the_corpus_as_one_of_train(tmp_path):
    recipe = write_recipe(tmp_path, words(600), shards=1, split={"test_fraction": 0.1})
    with session_on(recipe, sizes=replace(ROOMY, min_read_bytes=4000)) as session:
        run_stages(session, until="mixed")
        tasks = Counter(
            planned.unit.inputs.buckets.side for planned in session.state["packed"].units()
        )
    assert tasks["test"] + 1 >= tasks["train"] > 3
