import json
import re

import pytest

from pretok_assets import PretokError
from pretok_assets.planning import samples
from pretok_assets_tests.toys import (
    BOS,
    EOS,
    PAD,
    manifest_of,
    quick_build,
    words,
    write_jsonl,
    write_recipe,
)

SKIPPING = {"name": "web", "path": "data", "on_bad_record": "skip"}


def write_mixed(path, good, bad):
    write_jsonl(path, words(good))
    path.write_text("nonsense\n" * bad + path.read_text())


def test_the_plan_shows_the_tokens_that_were_chosen(tmp_path, run):
    result = run("plan", write_recipe(tmp_path, words(50)))
    assert result.code == 0
    assert [line.split(maxsplit=1) for line in result.out.splitlines()[-4:-1]] == [
        ["EOS", f"'<|endoftext|>', id {EOS}"],
        ["BOS", "none"],
        ["pad", f"'<pad>', id {PAD}"],
    ]
    recipe = write_recipe(tmp_path, tokenize={"bos": "<s>"}, pack={"mode": "chunk"})
    plan = json.loads(run("plan", recipe, "--json").out)
    assert (plan["bos"], plan["pad"]) == ({"id": BOS, "text": "<s>"}, {"id": PAD, "text": "<pad>"})


@pytest.mark.parametrize(
    ("files", "limit", "stops"),
    [
        pytest.param([(50, 10)], None, False, id="any ten"),
        pytest.param([(50, 11)], None, True, id="eleven"),
        pytest.param([(1089, 11)], None, False, id="one in a hundred"),
        pytest.param([(1088, 11)], None, True, id="just over"),
        pytest.param([(50, 1)], 0, True, id="none allowed"),
        pytest.param([(50, 50)], 0.5, False, id="half allowed"),
        pytest.param([(20, 3)] * 4, None, False, id="twelve, over two shards"),
    ],
)
def test_the_plan_and_the_build_agree_on_skipped_records(tmp_path, run, files, limit, stops):
    for number, (good, bad) in enumerate(files):
        write_mixed(tmp_path / "data" / f"{number}.jsonl", good, bad)
    recipe = write_recipe(tmp_path, sources=[SKIPPING], checks={"max_skipped_share": limit})
    result, bad = run("plan", recipe), sum(bad for _, bad in files)
    assert f"web: {bad} of the {sum(map(sum, files)):,} records sampled" in result.out
    assert (result.code, "would stop at the check skipped_records" in result.out) == (stops, stops)
    if stops:
        with pytest.raises(PretokError, match="skipped_records"):
            quick_build(recipe)
    else:
        quick_build(recipe)


def test_skipped_records_are_foreseen_from_the_start_of_a_file(tmp_path, run, monkeypatch):
    monkeypatch.setattr(samples, "_HEAD_BYTES", 0)
    monkeypatch.setattr(samples, "_MIN_HEAD_BYTES", 2000)
    path = write_jsonl(tmp_path / "data" / "part.jsonl", words(500))
    path.write_text(path.read_text().replace("\n", "\nnonsense\n"))
    result = run("plan", write_recipe(tmp_path, sources=[SKIPPING]))
    assert (result.code, "skipped_records" in result.out) == (1, True)


def test_a_wrong_field_is_named_though_its_records_are_skipped(tmp_path, run):
    recipe = write_recipe(tmp_path, words(5), sources=[SKIPPING | {"text_field": "body"}])
    result = run("plan", recipe)
    assert result.code == 1
    assert 'part.jsonl, line 1 has no field "body"' in result.out
    assert "Set `text_field: text`" in result.out


def test_files_passed_over_are_named_and_stop_nothing(tmp_path, run):
    recipe = write_recipe(tmp_path, words(50))
    (tmp_path / "data" / "notes.pdf").write_text("a")
    result = run("plan", recipe)
    assert result.code == 0
    assert result.out.splitlines()[-1] == "Passed over, as not corpus text: web: notes.pdf"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"sources": [{"name": "web", "path": "data", "text_field": "body"}]}, "has no field"),
        ({"output": {"train_rows": 10**6}}, "asks for 1,000,000 rows"),
        ({"pack": {"length": 10**6}}, "too few tokens"),
        ({"split": {"test_fraction": 1e-9}}, "test split gets no row"),
    ],
)
def test_a_build_that_would_stop_exits_with_1_after_the_estimate(tmp_path, run, settings, reason):
    recipe = write_recipe(tmp_path, words(50), **settings)
    text, as_json = run("plan", recipe), run("plan", recipe, "--json")
    assert (text.code, as_json.code) == (1, 1)
    assert text.out.startswith("Estimates")
    plan = json.loads(as_json.out)
    assert plan["would_stop"] is True
    assert reason in plan["warnings"][0]


@pytest.mark.parametrize(
    ("text", "marker"),
    [
        ("a b c\n<|endoftext|>\n" * 2, "<|endoftext|>"),
        ("a b c\r\n</s>\r\n" * 2, "</s>"),
        ("a b c<|end_of_text|>" * 20, "<|end_of_text|>"),
        ("a b c <|endoftext|>\n" * 3, "<|endoftext|>"),
        ("<s>a b c</s>\n" * 3, "</s>"),
        ("- <s>a b c</s>\n" * 3, None),
        ("a <s>b</s> c " * 30, None),
        ("a b c d e f g h\n<|endoftext|>\n", None),
        ("a b c <|endoftext|> d e <s>f</s> g h", None),
    ],
)
def test_a_text_file_with_markers_is_refused_until_separator_is_set(
    tmp_path, run, without_checks, text, marker
):
    (tmp_path / "stories.txt").write_bytes(text.encode())
    source = {"name": "web", "path": "stories.txt"}
    recipe = write_recipe(tmp_path, sources=[source], pack={"length": 2})
    if marker:
        refused, advice = run("plan", recipe), f'Set `separator: "{marker}"`'
        assert (refused.code, advice in refused.err) == (1, True)
        with pytest.raises(PretokError, match=re.escape(advice)):
            quick_build(recipe)
    for separator, documents in {marker: text.count(marker) if marker else 1, False: 1}.items():
        write_recipe(tmp_path, sources=[source | {"separator": separator}], pack={"length": 2})
        assert manifest_of(quick_build(recipe))["ledger"]["documents"]["read"] == documents
