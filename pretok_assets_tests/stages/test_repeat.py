"""`repeat` as an expression."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from pretok_assets import PretokError, Recipe, verify
from pretok_assets.engine.relations import load_batches, plain_connection, stream
from pretok_assets.errors import RecipeError
from pretok_assets.mix import scores
from pretok_assets.recipe.repeat import repeat_of
from pretok_assets_tests.plain.percentiles import copies_in, percentiles
from pretok_assets_tests.toys import (
    ROOMY,
    Watcher,
    manifest_of,
    published,
    quick_build,
    report_of,
    spans_of,
    sql,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

TEXTS = words(200, shortest=4)
TOKENS = np.array([len(text.split()) + 1 for text in TEXTS])
SCORES = np.random.default_rng(0).integers(0, 60, len(TEXTS))
TOPICS = ["abc"[n % 3] for n in range(len(TEXTS))]
WHOLE = {"pack": {"mode": "chunk", "length": 32}}


def with_repeat(folder, repeat, *others, **settings):
    if not (folder / "data").exists():
        columns = zip(TEXTS, SCORES.tolist(), TOPICS, strict=True)
        records = ({"id": n, "text": t, "q": q, "topic": g} for n, (t, q, g) in enumerate(columns))
        write_records(folder / "data/part.jsonl", records)
    sources = [{"name": "web", "path": "data", "repeat": repeat}, *others]
    return write_recipe(folder, sources=sources, **settings)


@pytest.mark.parametrize(
    ("repeat", "expected"),
    [
        ("q % 4", SCORES % 4),
        ("if(tokens > 12, 2, 0)", 2 * (TOKENS > 12)),
        ("length(text) > 20", np.array([len(text) > 20 for text in TEXTS])),
        ("floor(5 * percentile(q))", np.floor(5 * percentiles(SCORES, TOKENS))),
        (
            "(PERCENTILE(-q, topic) >= 0.5)::INT + 2 * (percentile(tokens) > 0.7)::INT",
            (percentiles(-SCORES, TOKENS, TOPICS) >= 0.5) + 2 * (percentiles(TOKENS, TOKENS) > 0.7),
        ),
    ],
)
def test_each_document_has_the_copies_that_numpy_gives(tmp_path, without_checks, repeat, expected):
    folder = quick_build(recipe := with_repeat(tmp_path, repeat, **WHOLE))
    assert copies_in(folder, len(TEXTS)).tolist() == expected.tolist()
    ledger, extra = manifest_of(folder)["ledger"], np.maximum(expected - 1, 0)
    assert ledger["documents"]["no_copy"] == sum(expected == 0)
    assert ledger["tokens"].get("repeated", 0) == extra @ TOKENS
    dropped = sql(recipe, "SELECT text FROM dropped WHERE reason = 'no_copy' ORDER BY line")
    assert dropped == [(text,) for text, copies in zip(TEXTS, expected, strict=True) if not copies]


def test_a_fraction_is_a_chance_and_a_new_curve_encodes_nothing(tmp_path, without_checks):
    quick_build(with_repeat(tmp_path, 1, **WHOLE))
    found = []
    for repeat, redone in (("1.3 + 0 * q", "sampled_subset"), ("1.6 + 0 * percentile(q)", "mixed")):
        folder = quick_build(with_repeat(tmp_path, repeat, **WHOLE), watcher=(watcher := Watcher()))
        assert (next(iter(watcher.stage_tasks)), "tokenized" in watcher.tasks) == (redone, False)
        found.append(copies_in(folder, len(TEXTS)))
    assert [each.mean() for each in found] == pytest.approx([1.3, 1.6], abs=0.1)
    assert set(found[1] - found[0]) == {0, 1}


def test_the_rows_do_not_depend_on_how_the_work_is_divided(tmp_path, without_checks):
    recipe = with_repeat(tmp_path, "4 * percentile(q, topic)", split={"test_fraction": 0.1})
    small = replace(ROOMY, range_documents=90, batch_documents=20, block_documents=80)
    built = [quick_build(recipe, tmp_path / str(n), sizes=s) for n, s in enumerate((small, ROOMY))]
    assert published(built[0]) == published(built[1])


def test_percentiles_are_of_what_is_left_for_train_and_nothing_leaks(tmp_path):
    copied = [{"id": 1000 + n, "text": TEXTS[0], "q": -1} for n in range(50)]
    settings = {"sample": {"dedup": True, "near_dedup": 0.9}, "split": {"validation_documents": 9}}
    recipe = with_repeat(tmp_path, "if(percentile(q) >= 0.5, 3, 0)", **WHOLE, **settings)
    write_records(tmp_path / "data/z.jsonl", copied)
    folder = quick_build(recipe)
    held = copies_in(folder, len(TEXTS), "validation_web")
    assert Counter(held.tolist()) == {0: len(TEXTS) - 9, 1: 9}
    expected = 3 * (percentiles(SCORES[held == 0], TOKENS[held == 0]) >= 0.5)
    assert copies_in(folder, len(TEXTS))[held == 0].tolist() == expected.tolist()
    shown = re.sub("<.*?>", " ", report_of(folder).partition('id="copies"')[2]).split()
    assert f"{sum(expected > 0)} {TOKENS[held == 0] @ expected // 3:,} 3" in " ".join(shown)


@pytest.mark.parametrize("mode", ["concat", "truncate"])
def test_under_a_mix_shares_are_exact_and_a_pass_holds_every_copy(tmp_path, mode):
    write_jsonl(tmp_path / "other.jsonl", words(300, 1))
    copies = SCORES % 4
    one_pass = int(copies @ (TOKENS if mode == "concat" else TOKENS.clip(max=8)))
    mix = [
        {"name": "a", "tokens": 8 * one_pass, "weights": {"web": 1, "other": 1}},
        {"name": "b", "tokens": 800, "weights": {"web": 3, "other": 1}},
    ]
    other, pack = {"name": "other", "path": "other.jsonl", "max_epochs": 9}, {"mode": mode}
    recipe = with_repeat(tmp_path, "q % 4", other, mix=mix, pack=pack, sample={"dedup": True})
    with pytest.raises(PretokError, match=f"of web, and {one_pass:,} are available"):
        quick_build(recipe)
    mix[0]["tokens"] //= 2
    recipe = with_repeat(tmp_path, "q % 4", other, mix=mix, pack=pack, sample={"dedup": True})
    verify(folder := quick_build(recipe), workers=1)
    first, second = manifest_of(folder)["phases"]
    assert (first["sources"]["web"]["share"], second["sources"]["web"]["tokens"]) == (0.5, 600)
    begun = defaultdict(list)
    for span in (span for row in spans_of(folder) for span in row):
        if span["source"] == "web" and span["offset"] == 0:
            begun[int(span["id"])].append(span["copy"])
    assert begun.keys() == set(np.flatnonzero(copies))
    for number, own in begun.items():
        assert sorted(own) == list(range(len(own)))
        assert 2 * copies[number] <= len(own) <= 3 * copies[number]


def test_copies_are_spread_so_that_any_part_of_a_pass_follows_the_curve(tmp_path, without_checks):
    quick_build(recipe := with_repeat(tmp_path, "if(q < 30, 1, 4)"), sizes=ROOMY)
    order = [int(id_) for (id_,) in sql(recipe, "SELECT id FROM mixed", sizes=ROOMY)]
    for part in np.array_split(np.array(order), 3):
        assert np.mean(SCORES[part] >= 30) == pytest.approx(np.mean(SCORES[order] >= 30), abs=0.08)
    for number in np.flatnonzero(SCORES >= 30):
        assert np.diff(np.flatnonzero(np.array(order) == number)).min() > len(order) / 12


@pytest.mark.parametrize("tasks", [1, 7])
def test_percentiles_are_right_to_a_thousandth_from_a_summary_of_bounded_size(tasks):
    rng, count = np.random.default_rng(1), 40_000
    values = np.where(rng.random(count) < 0.2, 0.5, 1 - rng.random(count) ** 12)
    tokens, groups = rng.lognormal(5, 2, count).astype(int) + 1, rng.choice(["a", "b"], count)
    columns = [np.zeros(count, "i4"), groups, values, tokens]
    rows, summaries = pa.record_batch(columns, scores.SUMMARY), []

    def summarized(batches):
        with plain_connection() as connection:
            load_batches(connection, "scores", scores.SUMMARY, batches)
            return list(stream(connection, scores.SUMMARIZE))

    for task in range(tasks):
        summaries += summarized([rows[task::tasks]])
    summary = summarized(summaries)
    assert sum(map(len, summary)) <= 2 * 4096
    rows = rows.append_column("document", pa.array(range(count)))
    with plain_connection() as connection:
        load_batches(connection, "summary", scores.SUMMARY, summary)
        load_batches(connection, "scores", rows.schema, [rows])
        (found,) = scores.look_up_percentiles(connection, repeat_of("percentile(q, topic)"))
    assert np.abs(found - percentiles(values, tokens, groups.tolist())).max() < 0.0005


@pytest.mark.parametrize(
    ("repeat", "value", "said"),
    [
        ("q", None, "makes `repeat` null"),
        ("q", -1, "makes `repeat` -1, but it must be from 0 to 100"),
        ("q", 101, "makes `repeat` 101"),
        ("q / q", 0, "makes `repeat` -?nan"),
        pytest.param("length(q::TEXT)", "a" * 2000, "has over 2,000 bytes", id="large"),
        ("q + 1", "high", "makes `repeat` fail"),
        ("if(percentile(q) > 0.5, 2, 1)", None, r"has no value for percentile\(q\)"),
        ("percentile(q)", float("nan"), "has no value"),
    ],
)
def test_a_bad_value_is_an_error_that_names_its_line(tmp_path, without_checks, repeat, value, said):
    write_records(tmp_path / "data/a.jsonl", ({"text": "a b", "q": q} for q in (1, value, 2)))
    with pytest.raises(PretokError, match=f"web: a.jsonl, line 2 {said}"):
        quick_build(with_repeat(tmp_path, repeat))


def test_cells_of_a_spreadsheet_are_numbers_or_text_as_in_where(tmp_path, without_checks):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("id,text,q,lang\n0,a,9,nan\n1,b,10,nan\n2,c,,en\n")
    repeat = "if(lang = 'en', coalesce(q, 3), 1 + (percentile(coalesce(q, 0), lang) > 0)::INT)"
    assert copies_in(quick_build(with_repeat(tmp_path, repeat, **WHOLE)), 3).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "repeat",
    ["random()", "1 + 1", "percentile()", "percentile(percentile(q))", "sum(q)", "q, q", "q +", 0],
)
def test_an_invalid_repeat_is_refused(tmp_path, repeat):
    with pytest.raises(RecipeError, match=r"sources\[0\].repeat: should"):
        Recipe.load(with_repeat(tmp_path, repeat))


def test_the_plan_estimates_the_copies(tmp_path, without_checks, run):
    settings = {"split": {"test_fraction": 0.1}, "pack": {"mode": "best_fit", "length": 32}}
    recipe = with_repeat(tmp_path, "7 * pow(percentile(tokens, topic), 2)", **settings)
    plan = json.loads(run("plan", recipe, "--json").out)
    ledger = manifest_of(quick_build(recipe))["ledger"]
    documents, tokens = ledger["documents"], ledger["tokens"]
    assert plan["tokens"] == pytest.approx(tokens["train"] + tokens["test"], rel=0.08)
    assert plan["documents"] == pytest.approx(documents["train"] + documents["test"], rel=0.08)
