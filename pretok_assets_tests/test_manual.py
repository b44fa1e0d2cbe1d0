"""The README, the tutorial and the guides are followed as they are written."""

import re
import shlex

import pytest
import typer.main

from pretok_assets import Recipe
from pretok_assets.cli import app
from pretok_assets_tests import toys
from pretok_assets_tests.pages import GUIDES, README, TUTORIAL, Reader, blocks_of, prose_of

RUN_ELSEWHERE = ("cluster", "frameworks", "hub")
"""These guides need servers or PyTorch."""
BUILD_NAME = r"\b[0-9a-f]{16}\b"
FIGURE = r"\d[\d,.]*"


def shows(shown, printed, *, with_figures):
    """A build's name changes with the libraries, and its figures with the Python that gave the
    text. A page may wrap a long line, so white space is not compared."""

    def plain(text):
        text = re.sub(BUILD_NAME, "BUILD", text)
        return " ".join((text if with_figures else re.sub(FIGURE, "#", text)).split())

    parts = re.split(r"^\.\.\.$", shown, flags=re.MULTILINE)
    return re.fullmatch(".*".join(re.escape(plain(part)) for part in parts), plain(printed))


def quotes_the_text(shown):
    return "=== train row" in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [TUTORIAL, *(guide for guide in GUIDES if guide.stem not in RUN_ELSEWHERE)],
    ids=lambda page: page.stem,
)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # as on a first use
    reader, tutorial = Reader(tmp_path), blocks_of(TUTORIAL)
    ((shown, printed),) = reader.follow(tutorial[:2])
    has_the_pages_text = shown == printed
    blocks = tutorial[2:] if page == TUTORIAL else blocks_of(page)
    if "tutorial.md#4-build" in prose_of(page):
        recipe = next(block for block in tutorial if block.file_name == "recipe.yaml")
        (reader.folder / "recipe.yaml").write_text(recipe.text, encoding="utf-8")
        toys.quick_build(reader.folder / "recipe.yaml")
    outputs = list(reader.follow(blocks))
    assert outputs
    for shown, printed in outputs:
        if has_the_pages_text or not quotes_the_text(shown):
            assert shows(shown, printed, with_figures=has_the_pages_text), printed


@pytest.mark.slow
def test_the_demo_prints_what_the_readme_shows(tmp_path):
    (shown,) = (block.text for block in blocks_of(README) if block.language == "text")
    code, printed = Reader(tmp_path).run("pretok demo")
    assert code == 0, printed
    assert shows(f"...\n{shown}...\n", printed, with_figures=False), printed


@pytest.mark.parametrize("page", [README, TUTORIAL, *GUIDES], ids=lambda page: page.stem)
def test_a_pages_recipes_load_and_its_commands_parse(page, tmp_path):
    commands, blocks = typer.main.get_command(app).commands, blocks_of(page)
    for block in blocks:
        if block.language == "yaml":
            (recipe := tmp_path / (block.file_name or "recipe.yaml")).write_text(block.text)
            Recipe.load(recipe)
        elif block.language == "python":
            compile(block.text, page.name, "exec")
    shell = "".join(block.text for block in blocks if block.language == "sh")
    lines = re.findall(r'^ *pretok ((?:[^"\n]|"[^"]*")+)', shell, re.MULTILINE)
    assert lines
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)
        assert all((tmp_path / each).exists() for each in arguments if each.endswith(".yaml"))


def test_the_readmes_recipe_builds_and_its_loader_reads_it(tmp_path, monkeypatch, without_checks):
    blocks = {block.language: block.text for block in blocks_of(README)}
    (tmp_path / "recipe.yaml").write_text(blocks["yaml"].replace("B,", "00k,"))
    for seed, source in enumerate(("web", "code", "wiki")):
        texts = toys.words(1500, seed, shortest=100, longest=300)
        records = ({"text": text, "int_score": 2 + n % 4} for n, text in enumerate(texts))
        toys.write_records(tmp_path / "data" / source / "part.jsonl", records)
    monkeypatch.chdir(tmp_path)
    folder = toys.quick_build(tmp_path / "recipe.yaml")
    phases = toys.manifest_of(folder)["phases"]
    assert [(phase["name"], phase["rows"]) for phase in phases] == [("main", 440), ("anneal", 49)]

    batches = []
    exec(blocks["python"].replace("1024", "256"), {"rank": 7, "train_on": batches.append})
    assert [batch.tolist() for batch in batches] == [toys.rows_of(folder)[224:256]]
