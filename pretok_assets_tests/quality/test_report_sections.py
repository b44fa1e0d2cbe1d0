"""The report's tables hold what the corpus was made to give, and what the published files hold."""

import re
from collections import Counter
from html import unescape

import pytest

from pretok_assets_tests.quality.test_trace_and_report import Tags
from pretok_assets_tests.toys import (
    GPT2,
    checks_left_out,
    edited,
    quick_build,
    report_of,
    rows_of,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
)


def top_of(recipe):
    return Tags(report_of(quick_build(recipe)).partition("</header>")[0]).text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`books` has two copies of `web`'s texts, one near-copy and three leaks."""
    root = tmp_path_factory.mktemp("sections")
    web, books = words(40, 1, 50, 60), words(20, 2, 50, 60)
    write_jsonl(root / "web.jsonl", web)
    write_jsonl(root / "books.jsonl", [*books, *web[:2], edited(web[2], 1)])
    write_jsonl(root / "held.jsonl", words(4, 3, 50, 60))
    write_jsonl(root / "quiz.jsonl", [*books[:3], "a b"])
    sources = [{"name": name, "path": f"{name}.jsonl"} for name in ("web", "books", "held")]
    sources[-1]["role"] = "validation"
    recipe = write_recipe(
        root,
        sources=sources,
        sample={"dedup": True, "near_dedup": 0.7},
        decontaminate=[{"name": "quiz", "path": "quiz.jsonl"}],
        mix=[
            {"name": "main", "tokens": 1600, "weights": {"web": 3, "books": 1}},
            {"name": "anneal", "tokens": 400, "weights": {"books": 1}},
        ],
    )
    with checks_left_out():
        return quick_build(recipe)


def tables(folder, section):
    """Each folding part of a section, by its name, with the rows of its tables by first cell."""

    def texts(tag, html):
        found = re.findall(f"<{tag}[ >].*?</{tag}>", html, re.DOTALL)
        return [unescape(re.sub("<.*?>", "", each)) for each in found]

    page = report_of(folder)
    html = page.partition(f'<section id="{section}">')[2].partition("</section>")[0]
    return {
        texts("span", part)[0] if "<span" in part else "": {
            cells[0]: cells[1:] for line in part.split("<tr") if (cells := texts("td", line))
        }
        for part in html.split("</details>")
    }


def counted(rows):
    """The documents that begin in these rows and all their tokens, by source."""
    documents, tokens = Counter(), Counter()
    for span in (span for row in rows for span in row):
        documents[span["source"]] += not span["offset"]
        tokens[span["source"]] += span["length"]
    return {name: [f"{documents[name]:,}", f"{tokens[name]:,}"] for name in tokens}


def test_each_source_goes_from_what_was_read_to_what_is_trained_on(folder):
    shown, trained = tables(folder, "sources"), counted(spans_of(folder))
    assert [shown[name]["read"][0] for name in ("web", "books", "held")] == ["40", "23", "4"]
    assert {name: shown[name]["in train"] for name in trained} == trained
    assert shown["books"]["leaks of a benchmark"][0] == "\N{MINUS SIGN}3"


def test_each_phase_has_the_tokens_and_shares_of_its_rows(folder):
    shown, rows = tables(folder, "phases"), spans_of(folder)
    for phase, own in {"main": rows[:200], "anneal": rows[200:]}.items():
        tokens = {name: amounts[1] for name, amounts in counted(own).items()}
        assert {name: cells[0] for name, cells in shown[phase].items()} == tokens
    assert [shown["main"][name][1] for name in ("web", "books")] == ["75%", "25%"]


def test_a_validation_set_has_the_size_of_its_files(folder):
    sizes = counted(spans_of(folder, "validation_held"))["held"]
    assert tables(folder, "held-out")["Held out of train"] == {
        "validation_held": [*sizes, str(len(rows_of(folder, "validation_held")))]
    }


def test_duplicates_and_leaks_are_counted_by_source(folder):
    shown = tables(folder, "removed")
    assert shown.pop("") == {"quiz": ["3", "1", "3", "3"]}
    assert {what: {n: cells[0] for n, cells in of.items()} for what, of in shown.items()} == {
        "Exact duplicates": {"books": "2"},
        "Near-duplicates": {"books": "1"},
        "Leaks of a benchmark": {"books": "3"},
        "Copies of a validation text": {},
    }


def test_each_phase_shows_its_first_row_and_each_source_its_epochs(folder):
    assert list(tables(folder, "rows"))[:2] == ["Row 0, of main", "Row 200, of anneal"]
    epochs = 1200 / sum(len(text.split()) + 1 for text in words(40, 1, 50, 60))
    assert f"60% of train, {epochs:.3g} epochs" in report_of(folder)


@pytest.mark.parametrize("way", ["max_epochs", "repeat", "copies"])
def test_a_few_texts_that_come_many_times_are_no_green_verdict(tmp_path, without_checks, way):
    web, few = words(45, 1, 49, 49), words(3, 2, 9, 9)
    write_jsonl(tmp_path / "few.jsonl", few * (25 if way == "copies" else 1))
    sources = [{"name": "web", "path": "data"}, {"name": "few", "path": "few.jsonl"}]
    sources[1] |= {} if way == "copies" else {way: 25}
    mix = [{"name": "all", "tokens": 3000, "weights": {"web": 3, "few": 1}}]
    settings = {"mix": mix} if way == "max_epochs" else {}
    recipe = write_recipe(tmp_path, web, sources=sources, pack={"length": 10}, shards=1, **settings)
    top = top_of(recipe)
    assert "Ready to train on" not in top
    assert "25% of train is 3 texts that the model sees more than 4 times, and up to 25" in top
    assert "2,280unique tokens" in top
    assert f"{1 if way == 'copies' else 25}epochs at most" in top
    assert ("max_epochs of few is 25, not 4" in top) == (way == "max_epochs")


def test_the_top_has_what_was_lost_and_each_limit_that_was_loosened(tmp_path, without_checks):
    texts = words(15, 1, 9, 9)
    limits = {"max_lost_share": 0.5, "min_median_tokens": 1, "max_padding_share": 0.01}
    settings = {"checks": limits, "sample": {"dedup": True}, "pack": {"length": 10}, "shards": 1}
    top = top_of(write_recipe(tmp_path, texts + texts[:5], **settings))
    assert "25%of encoded tokens lost, and 25% of documents" in top
    assert "checks.min_median_tokens is 1, not 4; checks.max_lost_share is 0.5, not 0.01." in top
    assert "max_padding_share" not in top


def test_the_report_is_true_of_chinese_a_forgotten_source_and_copies(tmp_path, without_checks):
    write_jsonl(tmp_path / "other.jsonl", words(40, 1, 30, 30))
    text = "a " + "".join(chr(0x4E00 + n * 7 % 2003) for n in range(2000))
    recipe = write_recipe(
        tmp_path,
        [text],
        sources=[
            {"name": "web", "path": "data", "where": "id <> 'x'"},
            {"name": "other", "path": "other.jsonl"},
        ],
        tokenize={"tokenizer": GPT2},
        pack={"length": 5000, "mode": "best_fit"},
        mix=[{"name": "all", "tokens": 5000, "weights": {"web": 1}}],
        sample={"near_dedup": 0.8},
        split={"validation_documents": 2},
    )
    shown = Tags(report_of(quick_build(recipe))).text
    assert text[:1400] in shown
    assert "\N{REPLACEMENT CHARACTER}" not in shown.partition("Commonest tokens")[2]
    assert '"\\xe5' in shown
    assert "otherin no phase of the mix" in shown
    assert "Exact duplicatesremoved with the near-duplicates" in shown
    assert "keeps id <> 'x'" in shown


@pytest.mark.parametrize("repeat", [3, "if(tokens > 0, 3, 0)"])
@pytest.mark.parametrize(("settings", "epochs"), [({}, 3), ({"output": {"train_rows": 2}}, 0.2)])
def test_repeats_do_not_dilute_what_a_rule_dropped(
    tmp_path, without_checks, repeat, settings, epochs
):
    sources, texts = [{"name": "web", "path": "data", "repeat": repeat}], words(10, 0, 7, 7)
    recipe = write_recipe(tmp_path, texts * 2, sources=sources, sample={"dedup": True}, **settings)
    top = top_of(recipe)
    assert f"{epochs}epochs at most" in top
    assert "50%of encoded tokens lost, and 50% of documents" in top


@pytest.mark.parametrize("repeat", [1, "if(tokens > 0, 3, 0)"])
def test_a_small_mix_has_a_part_of_an_epoch_and_the_same_loss(tmp_path, without_checks, repeat):
    sources, pack = [{"name": "web", "path": "data", "repeat": repeat}], {"mode": "truncate"}
    mix = [{"name": "all", "tokens": 16, "weights": {"web": 1}}]
    top = top_of(write_recipe(tmp_path, words(10, 0, 31, 31), sources=sources, pack=pack, mix=mix))
    assert "0.2epochs at most" in top
    assert "75%of encoded tokens lost" in top


def test_a_sample_does_not_change_the_share_that_a_filter_took(tmp_path, without_checks):
    texts = [*words(50, 0, 7, 7), *words(50, 0, 9, 9)]
    sources = [{"name": "web", "path": "data", "where": "length(text) < 15"}]
    top = top_of(write_recipe(tmp_path, texts, sources=sources, sample={"fraction": 0.3}))
    assert "0%of encoded tokens lost, and 50% of documents" in top


def test_a_continued_run_has_the_epochs_that_were_left(tmp_path, without_checks):
    folder = quick_build(write_recipe(tmp_path, words(10, 0, 7, 7)))
    sources = [{"name": "web", "path": "data", "repeat": 2}]
    earlier = {"dataset": str(folder), "rows": 9}
    top = top_of(write_recipe(tmp_path, name="next", sources=sources, continue_from=earlier))
    assert "1.1epochs at most" in top


@pytest.mark.parametrize("repeat", [3, "if(tokens > 0, 3, 0)"])
def test_epochs_and_losses_count_every_copy(tmp_path, without_checks, repeat):
    sources, pack = [{"name": "web", "path": "data", "repeat": repeat}], {"mode": "truncate"}
    top = top_of(write_recipe(tmp_path, words(9, 0, 31, 31), sources=sources, pack=pack))
    assert "3epochs at most" in top
    assert "75%of encoded tokens lost" in top
