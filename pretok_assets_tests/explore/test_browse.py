"""`pretok browse`, as a real server, with plain requests and in Chromium."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import requests
from tokenizers import Tokenizer

from pretok_assets.store.files import Store
from pretok_assets_tests.browser import HOST, OVERFLOWING, open_browser
from pretok_assets_tests.chats import conversations, write_chat_recipe
from pretok_assets_tests.quality.test_trace_and_report import HOSTILE, Tags
from pretok_assets_tests.toys import (
    GPT2,
    checks_left_out,
    contents_of,
    edited,
    quick_build,
    rows_of,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

ODD = "<b>news & views"
TEXTS = words(30, 1, 60, 90)


@contextmanager
def browsing(target):
    command = [sys.executable, "-m", "pretok_assets", "browse", str(target), "--port", "0"]
    with subprocess.Popen(
        [*command, "--workers", "1"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("browse")
    more = [edited(TEXTS[0], 1), "ha " * 90, "a", "漢字の文章" * 9, HOSTILE]
    write_records(root / "web.jsonl", [{"text": t, "ok": t != "a"} for t in (*TEXTS, *more)])
    write_jsonl(root / "<img src=x>.jsonl", [HOSTILE * 2])
    sources = [{"name": "web", "path": "web.jsonl", "where": "ok"}]
    sources.append({"name": ODD, "path": "<img src=x>.jsonl"})
    settings = {"tokenize": {"tokenizer": GPT2}, "pack": {"mode": "best_fit", "length": 128}}
    with checks_left_out():
        return quick_build(
            write_recipe(root, sources=sources, sample={"near_dedup": 0.8}, **settings)
        )


@pytest.fixture(scope="module")
def url(folder):
    with browsing(folder.parents[2] / "recipe.yaml") as url:
        yield url


def get(url, path, **fields):
    reply = requests.get(url + path, fields, timeout=60)
    page = Tags(reply.text)
    assert not page.tags & {"script", "img"}
    return page.text if reply.ok else f"{reply.status_code}: {page.text}"


def test_each_row_shows_its_own_text_origins_and_padding(url, folder):
    tokenizer = Tokenizer.from_pretrained(GPT2)
    for idx, (ids, spans) in enumerate(zip(rows_of(folder), spans_of(folder), strict=True)):
        shown = get(url, "/row", row=idx)
        for span in spans:
            text = tokenizer.decode(ids[span["start"] :][: span["length"]], False)
            assert text.replace("\x1b", "\\x1b") in shown
            assert f"{span['source']}, file {span['file']}, line {span['line']}" in shown
        padding = 128 - sum(span["length"] for span in spans)
        assert (f"ends with {padding} token" in shown) == bool(padding)


def test_a_step_begins_with_its_sources_and_its_most_repetitive_rows(url, folder, run):
    rows = spans_of(folder)
    (laughing,) = (n for n, spans in enumerate(rows) if any(s["line"] == 32 for s in spans))
    tokens = f"{sum(s['length'] for spans in rows for s in spans if s['source'] == 'web'):,}"
    shown = get(url, "/step", step=0, batch_size=len(rows))
    assert f"web{tokens}" in shown
    assert re.search(r"In row (\d+)", shown)[1] == str(laughing)
    lines = run("trace", folder, "--step", 0, "--batch-size", len(rows)).out.splitlines()
    assert lines[3].split()[:2] == ["web", tokens]
    assert re.match(rf" *{laughing} .* web +ha ha ha", lines[7])


def test_a_random_row_is_of_its_source(url):
    assert f"{ODD}, file" in get(url, "/random", source=ODD)


def test_a_search_and_the_examples_of_each_rule(url):
    assert "2 documents with this text" in get(url, "/find", text="<script>", batch_size=2)
    assert all(rule in get(url, "/dropped") for rule in ("filtered", "near_duplicate"))
    assert "does not meet ok" in get(url, "/dropped", source="web", reason="filtered")
    twins = get(url, "/dropped", source="web", reason="near_duplicate")
    assert twins.index(edited(TEXTS[0], 1)) < twins.index("Kept: web") < twins.index(TEXTS[0])


@pytest.mark.parametrize(
    ("path", "fields", "problem"),
    [
        ("/row", {"row": 999}, "no row 999"),
        ("/row", {"row": "<script>"}, "whole number"),
        ("/row", {"row": 0, "split": "<img>"}, "no <img> split"),
        ("/step", {"step": 0, "batch_size": 0}, "whole number from 1"),
        ("/step", {"step": 0, "batch_size": 10**9}, "up to"),
        ("/random", {"source": "none"}, "No row holds"),
        ("/find", {}, "Give the text"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(url, path, fields, problem):
    assert re.match(f"400: .*{problem}", get(url, path, **fields), re.DOTALL)


def test_it_answers_no_other_host_and_no_other_site(url):
    for headers in ({"Host": "a.example"}, {"Sec-Fetch-Site": "cross-site"}):
        reply = requests.get(f"{url}/row?row=0", headers=headers, timeout=60)
        assert (reply.status_code, "Tokens 0 to" in reply.text) == (400, False)


def test_a_port_in_use_is_refused(folder, run):
    with socket.create_server((HOST, 0)) as taken:
        assert "is not free" in run("browse", folder, "--port", taken.getsockname()[1]).err


def test_a_dataset_on_s3_has_the_same_rows_and_no_search(url, folder, s3_prefix):
    for name, content in contents_of(folder).items():
        Store(s3_prefix).write(name, content)
    with browsing(s3_prefix) as remote:
        shown, local = (
            get(each, "/row", row=3).partition("The shade")[2] for each in (remote, url)
        )
        assert shown.partition("Row ")[0] == local.partition("Row ")[0] != ""
        assert "Give `pretok browse` the recipe" in get(remote, "/find", text="a")


@pytest.fixture
def phone():
    with open_browser() as browser, browser.new_page() as page:
        page.set_default_timeout(20_000)
        page.set_viewport_size({"width": 390, "height": 844})
        yield page


@pytest.mark.ui
def test_it_works_from_the_keyboard_and_fits_a_phone(url, phone):
    def tab_to(selector):
        for _ in range(40):
            phone.keyboard.press("Tab")
            if phone.locator(selector).first.evaluate("e => e === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    def enter(selector, heading, typed=""):
        tab_to(selector)
        phone.keyboard.type(typed)
        phone.keyboard.press("Enter")
        phone.get_by_role("heading", name=heading).wait_for()
        assert phone.evaluate(OVERFLOWING) == []

    phone.goto(url)
    assert phone.evaluate(OVERFLOWING) == []
    enter("[name=row]", "Row 4 of", "4")
    enter("text=Next", "Row 5 of")
    enter("[name=text]", "2 documents", "alert(1)")
    enter("text=What was dropped", "What was dropped")
    enter("text=near_duplicate", "Dropped as")
    assert phone.locator("mark").count() == 2
    phone.goto(f"{url}/step?step=0&batch_size=20")
    enter("main p a", "Row ")


@pytest.mark.ui
def test_the_masked_tokens_are_those_without_a_label(tmp_path, phone, without_checks):
    folder = quick_build(write_chat_recipe(tmp_path, conversations(5)))
    with browsing(folder) as url:
        phone.goto(f"{url}/row?row=0")
        shown = phone.locator(".tokens span:not(.masked)").evaluate_all(
            "all => all.map(e => e.title)"
        )
        assert phone.locator(".tokens .masked").count()
    labels = rows_of(folder, column="labels")[0]
    assert " ".join(shown).split() == [str(id_) for id_ in labels if id_ >= 0]
