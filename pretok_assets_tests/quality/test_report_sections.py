"""The report's tables hold what the corpus was made to give, and what the published files hold."""

import re
from collections import Counter
from html import unescape

import pytest

from pretok_assets_tests.toys import (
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
