"""The manual is held to the code."""

import re
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

import pretok_assets
from pretok_assets import Recipe
from pretok_assets.cli import app
from pretok_assets.engine.views import public_views
from pretok_assets.graph import graph_of
from pretok_assets.recipe.loading import declared_keys
from pretok_assets_tests.toys import (
    WITH_EVERY_CHECK,
    manifest_of,
    rows_of,
    words,
    write_jsonl,
    write_recipe,
)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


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
    for settings in (WITH_EVERY_CHECK[1], WITH_EVERY_CHECK[0], *WITH_EVERY_CHECK[2:]):
        recipe = Recipe.load(write_recipe(tmp_path, **settings))
        checks |= {
            c.name: c.blocking for stage in graph_of(recipe) for c in stage.checks_of(recipe)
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


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere_and_every_page_is_linked(path):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text(encoding="utf-8")):
        assert (path.parent / target).exists(), target
    assert path.name == "README.md" or f"({path.relative_to(ROOT)})" in page("README.md")


def test_the_readmes_recipe_builds(tmp_path):
    recipe = re.search(r"```yaml\n(.*?)```", page("README.md"), re.DOTALL)[1]
    assert len(recipe.splitlines()) == 10
    (tmp_path / "recipe.yaml").write_text(recipe)
    write_jsonl(tmp_path / "data" / "part.jsonl", words(3000, shortest=100, longest=300))
    folder = pretok_assets.build(tmp_path / "recipe.yaml", workers=1)
    assert {len(row) for split in ("train", "test") for row in rows_of(folder, split)} == {2049}
    assert list(manifest_of(folder)["splits"]) == ["train", "test"]
