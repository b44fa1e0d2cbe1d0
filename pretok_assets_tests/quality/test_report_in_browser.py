"""The report in Chromium, on a phone's screen and on a laptop's, with awkward names."""

import pytest

from pretok_assets_tests.browser import OVERFLOWING, open_browser
from pretok_assets_tests.toys import (
    GPT2,
    edited,
    manifest_of,
    quick_build,
    report_of,
    words,
    write_jsonl,
    write_recipe,
)

pytestmark = pytest.mark.ui

LONG, ARABIC, HEBREW = "a_very_long_name_without_a_single_break_" * 2, "أخبار 2024", "ספרים"
NAMES = [ARABIC, HEBREW, LONG, *(f"source-{n}" for n in range(53))]
WIDE = "".join(f"|{cell * 12}\n" for cell in ("heading|", "-|", "some words|"))
SCREENS = {"phone": {"width": 390, "height": 844}, "laptop": {"width": 1280, "height": 720}}

_BOX_OF_TEXT = """(element, text) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (!walker.nextNode().data.includes(text));
    const range = document.createRange(), start = walker.currentNode.data.indexOf(text);
    range.setStart(walker.currentNode, start);
    range.setEnd(walker.currentNode, start + text.length);
    return range.getBoundingClientRect().toJSON();
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """56 sources, a mix, validation sets, duplicates, a leak and warnings."""
    root = tmp_path_factory.mktemp("report")
    texts = [words(30, seed, 30, 60) for seed in range(len(NAMES))]
    texts[0] = ["".join(f"مرحبا بالعالم {n}، {line}.\n" for line in range(5)) for n in range(30)]
    texts[1] = [f"שלום {n} עולם {'של ' * 40}." for n in range(30)]
    texts[2] += [texts[3][0], edited(texts[2][0] + " z" * 5, 0)]
    for n, own in enumerate(texts):
        write_jsonl(root / "data" / str(n) / f"{NAMES[n]}.jsonl", own)
    write_jsonl(root / "quiz.jsonl", texts[2][1:4])
    weights = dict.fromkeys(NAMES, 1)
    query = f"SELECT '{LONG}' FROM documents LIMIT 3"
    recipe = write_recipe(
        root,
        name=LONG[:60],
        sources=[{"name": name, "path": f"data/{n}"} for n, name in enumerate(NAMES)],
        tokenize={"tokenizer": GPT2},
        pack={"length": 60},
        sample={"dedup": True, "near_dedup": 0.8},
        decontaminate=[{"name": LONG, "path": "quiz.jsonl"}],
        mix=[
            {"name": LONG[:60], "tokens": 1500, "weights": {ARABIC: 1}},
            {"name": "main", "tokens": 30_000, "weights": weights},
        ],
        split={"validation_documents": 2},
        checks={"sql": [{"name": LONG, "query": query, "blocking": False}]},
        card={
            "license": "odc-by",
            "description": f"Some **news** and {LONG}.\n\n{HEBREW} {ARABIC}\n\n{WIDE}",
        },
    )
    return quick_build(recipe)


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture(params=SCREENS)
def page(request, browser, folder):
    with browser.new_page() as page:
        page.set_default_timeout(20_000)
        page.set_viewport_size(SCREENS[request.param])
        page.set_content(report_of(folder))
        yield page


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


def test_the_first_screen_has_the_verdict_the_size_and_the_warnings(page, folder):
    manifest = manifest_of(folder)
    warnings = [check for check in manifest["checks"] if not check["passed"]]
    assert len(warnings) >= 2
    wanted = [f"these {len(warnings)} warnings", f"{manifest['ledger']['tokens']['train']:,}"]
    for text in (
        *wanted,
        "unique tokens",
        "epochs at most",
        "tokens lost",
        *(check["summary"].replace("`", "") for check in warnings),
    ):
        box = page.get_by_text(text).first.bounding_box()
        assert box["y"] < page.viewport_size["height"], text
    assert not page.get_by_text("ledger_balances").is_visible()
    page.get_by_text("Passed", exact=True).click()
    assert page.get_by_text("ledger_balances").is_visible()


def test_nothing_is_wider_than_the_screen(page):
    unfold(page)
    assert page.evaluate(OVERFLOWING) == []
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def test_each_of_56_sources_has_its_own_line_and_chart(page):
    lines = page.locator("#sources summary").all()[:-1]
    assert [line.locator(".name").inner_text() for line in lines] == NAMES
    for line in lines:
        whole, chart = line.bounding_box(), line.locator(".strip").bounding_box()
        assert whole["y"] <= chart["y"] <= whole["y"] + whole["height"] - chart["height"]
        assert chart["width"] >= 80


def test_right_to_left_text_keeps_its_place_and_takes_its_own_direction(page):
    def box(locator, text):
        return locator.evaluate(_BOX_OF_TEXT, text)

    def is_read_before(first, second):
        return first["bottom"] <= second["top"] + 5 or first["right"] <= second["left"] + 1

    row = page.locator("#rows details").first
    caption = row.locator("p").first
    parts = [box(caption, text) for text in ("are from", ARABIC, ", file", ".jsonl", ", line")]
    assert all(map(is_read_before, parts, parts[1:]))
    sample = row.locator("pre", has_text="مرحبا بالعالم").first
    edge = sample.bounding_box()
    assert box(sample, "مرحبا بالعالم")["right"] > edge["x"] + edge["width"] - 30
