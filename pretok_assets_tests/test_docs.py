"""The manual is held to the code."""

import re
from collections import Counter

import pytest
import yaml
from pydantic import BaseModel

import pretok_assets
from pretok_assets import Recipe
from pretok_assets.checking.views import public_views
from pretok_assets.cli import app
from pretok_assets.graph import graph_of
from pretok_assets.recipe.loading import declared_keys
from pretok_assets_tests.pages import PAGES, ROOT, prose_of
from pretok_assets_tests.toys import WITH_EVERY_CHECK, write_recipe


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def recipe_rows():
    keys = declared_keys(Recipe)
    for key, field in keys.items():
        if not field.description:
            assert any(other[:-1] == key for other in keys), f"{key} has no description"
            continue
        assert not isinstance(field.default, BaseModel)
        if field.is_required():
            default = "required"
        elif field.default in (None, ()):
            default = ""
        else:
            default = f"`{yaml.safe_dump(field.default).splitlines()[0]}`"
        yield f"| `{'.'.join(key)}` | {default} | {field.description} |"


def test_the_recipe_page_lists_every_key_as_the_model_declares_it():
    keys = page("docs/reference/recipe.md").partition("## Tokenizers")[0]
    listed = [line for line in keys.splitlines() if line.startswith("| `")]
    assert listed == list(recipe_rows())


def test_the_checks_page_lists_every_check_and_view(tmp_path):
    text, checks = page("docs/reference/checks.md"), {}
    for settings in (WITH_EVERY_CHECK[n] for n in (4, 1, 0, 2, 3)):
        recipe = Recipe.load(write_recipe(tmp_path, **settings))
        graph = graph_of(recipe)
        checks |= {
            c.name: c.blocking for name in graph.stages for c in graph.checks_of(name, recipe)
        }
    listed = re.findall(r"^\| `(\w+)` \| (blocks|warns) \|", text, re.MULTILINE)
    assert {name: how == "blocks" for name, how in listed} == checks
    views = re.findall(r"^\| `(\w+)` \|", text.partition("## Views")[2].partition("\n## ")[0], re.M)
    assert views == list(public_views(graph_of(recipe)))


def test_the_commands_page_lists_every_command_and_public_name():
    text = page("docs/reference/commands.md")
    commands = {command.name or command.callback.__name__ for command in app.registered_commands}
    assert set(re.findall(r"^\| `pretok (\w+)", text, re.MULTILINE)) == commands
    for name in pretok_assets.__all__:
        assert f"`{name}" in text
        assert getattr(pretok_assets, name).__doc__


def anchors_of(path):
    """As GitHub makes them from the headings, which numbers those that repeat."""
    headings = re.findall(r"^#+ (.+)", prose_of(path), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_to_a_file_and_a_heading_and_every_page_is_linked(path):
    for link in re.findall(r"\]\((?!https?:)([^)]+)", prose_of(path)):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
    assert path.name == "README.md" or f"({path.relative_to(ROOT)})" in page("README.md")
