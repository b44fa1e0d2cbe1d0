import json
from html.parser import HTMLParser

import pytest
import yaml
from markdown_it import MarkdownIt

from pretok_assets import PretokError
from pretok_assets.checking.verdicts import stored_results
from pretok_assets.dataset.card import size_category
from pretok_assets.dataset.text import fenced, inline, printable, sentence
from pretok_assets.dataset.trace import Tracer
from pretok_assets.orchestration.evaluations import _of_check
from pretok_assets_tests.toys import (
    GPT2,
    TINY,
    Watcher,
    contents_of,
    manifest_of,
    quick_build,
    report_of,
    rows_of,
    session_on,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
)

HOSTILE = "<script>alert(1)</script> | [x](http://a.example) `'\"--; \x1b[2J {{7*7}} *b* _i_"


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_every_span_leads_back_to_its_own_words(tmp_path, mode):
    texts = words(40)
    settings = {"pack": {"mode": mode}, "output": {"rows_per_file": 9}}
    folder = quick_build(write_recipe(tmp_path, texts, **settings), sizes=TINY)
    tracer = Tracer.at(folder)
    rows = tracer.trace("train", range(len(rows_of(folder))))
    assert [row.idx for row in rows] == list(range(len(rows)))
    for row in rows:
        assert row.padding + sum(span.length for span in row.spans) == 8
        for span in row.spans:
            document = [*texts[span.line - 1].split(), "<|endoftext|>"]
            assert span.text.split() == document[span.document_offset :][: span.length]
            assert (span.source, span.file, span.id) == (
                "web",
                "part.jsonl",
                f"part-{span.line - 1}",
            )
    assert tracer.trace("train", range(7, 20)) == rows[7:20]
    with pytest.raises(PretokError, match=f"has rows 0 to {len(rows) - 1}"):
        tracer.rows_of("train", len(rows))
    with pytest.raises(PretokError, match="no test split"):
        tracer.rows_of("test", 0)


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_hostile_text_stays_text_in_the_report_and_the_card(tmp_path):
    write_jsonl(tmp_path / "data" / "<img src=x>.jsonl", [HOSTILE * 3] * 5)
    sources, card = [{"name": HOSTILE, "path": "data"}], {"pretty_name": HOSTILE + "\n---\n"}
    settings = {"tokenize": {"tokenizer": GPT2}, "pack": {"length": 200}}
    folder = quick_build(write_recipe(tmp_path, sources=sources, card=card, **settings))

    report = Tags(report_of(folder))
    assert not report.tags & {"script", "img", "link", "a", "iframe"}
    assert not report.attributes & {"src", "href"}
    for shown in ("Sources", "Document length", "EOS per row", "<img src=x>.jsonl"):
        assert shown in report.text
    assert printable(HOSTILE) in report.text
    assert "\x1b" not in report.text

    _, header, body = (folder / "README.md").read_text(encoding="utf-8").split("---\n", 2)
    assert yaml.safe_load(header)["pretty_name"] == card["pretty_name"]
    rendered = Tags(MarkdownIt().enable("table").render(body))
    assert not rendered.tags & {"script", "img", "a", "em", "strong"}
    assert printable(HOSTILE) in rendered.text


def test_a_warning_reads_the_same_in_the_terminal_the_card_the_report_and_dagster(tmp_path, run):
    name = "ספרים **b** ![i](p.png) </s> a`b"
    sources, limits = [{"name": name, "path": "data"}], {"min_median_tokens": 100}
    recipe = write_recipe(tmp_path, words(30), sources=sources, shards=1, checks=limits)
    printed, folder = run("build", recipe, "--workers", 1).out, tmp_path / "builds/toy/dataset"
    with session_on(recipe) as session:
        session.pin_corpus()
        (result,) = (each for each in stored_results(session.state, "tokenized") if each.failed)
    assert result.summary.startswith("ספרים **b** ![i](p.png) </s> a\\x60b: the median document")
    assert f"Warning from length_distribution: {result.summary}" in printed

    card = (folder / "README.md").read_text(encoding="utf-8").partition("## Warnings")[2]
    top = report_of(folder).partition("</header>")[0]
    markdown = (card.partition("## Use")[0], _of_check(result)["description"])
    for page in (top, *map(MarkdownIt().render, markdown)):
        assert result.summary.replace("`", "") in Tags(page).text
    assert "<li><bdi>ספרים" in top


@pytest.mark.usefixtures("without_checks")
def test_the_report_shows_the_cards_words_but_runs_and_fetches_nothing(tmp_path):
    description = "**Old** books. <script>x</script> ![](http://a.example/p.png) [a](javascript:x)"
    card = {"license": "odc-by", "description": description}
    folder = quick_build(write_recipe(tmp_path, words(9), card=card, pack={"mode": "best_fit"}))
    page = report_of(folder)
    assert "<strong>Old</strong> books. &lt;script&gt;" in page
    assert 'href="javascript' not in page
    report = Tags(page)
    assert not report.tags & {"script", "img"}
    assert "odc-by" in report.text
    assert "best_fit: documents are fitted into rows" in report.text


def test_markdown_helpers_show_any_text_as_it_is():
    for text in (HOSTILE, "a_b_c __init__ ~~x~~ \\* &amp; # h", "``` ````"):
        assert Tags(MarkdownIt().renderInline(inline(text))).text == printable(text)
        assert Tags(MarkdownIt().render(fenced(text))).text.strip() == printable(text)
        said = Tags(MarkdownIt().renderInline(sentence(f"{text}: set `a<b>_c_`, not {text}")))
        assert said.tags == {"code"}


def test_nothing_private_reaches_the_dataset_folder(tmp_path):
    write_jsonl(tmp_path / "data" / "confidential.jsonl", words(30))
    own = {"name": "own", "query": f"SELECT 1 WHERE '{tmp_path}/x.csv' = 'https://me:pw@h/y?sig=1'"}
    settings = {
        "sources": [{"name": "web", "path": str(tmp_path / "data" / "confidential.jsonl")}],
        "tokenize": {"tokenizer": str(tmp_path / "toy.json")},
        "checks": {"sql": [own]},
    }
    shown = b"".join(contents_of(quick_build(write_recipe(tmp_path, **settings))).values())
    assert b"confidential" in shown
    for secret in (str(tmp_path), "me:pw", "sig=1"):
        assert secret.encode() not in shown

    unnamed = settings | {"output": {"source_names": False}}
    quick_build(write_recipe(tmp_path, **unnamed), watcher=(watcher := Watcher()))
    assert ["still has file names" in note for note in watcher.notes] == [True]
    folder = quick_build(write_recipe(tmp_path, **unnamed, keep_versions=1))
    assert b"confidential" not in b"".join(contents_of(folder).values())
    assert "confidential" not in json.dumps(spans_of(folder), default=str)
    assert manifest_of(folder)["ledger"]["sources"]["web"]["share"] == 1


@pytest.mark.parametrize(
    ("rows", "category"),
    [(999, "n<1K"), (1000, "1K<n<10K"), (204_800_000, "100M<n<1B"), (10**12, "n>1T")],
)
def test_the_size_category_counts_rows(rows, category):
    assert size_category(rows) == category
