"""Further metadata from the recipe, and edits that were made to the card on the Hub."""

import json

import pytest
import yaml

from pretok_assets import Recipe
from pretok_assets.errors import RecipeError
from pretok_assets.recipe.model import WRITTEN_METADATA
from pretok_assets.store.dataset import CARD
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.publish.hub_repos import Refusal
from pretok_assets_tests.publish.test_hub import REPO, A, B, hub, load, refusal, release, seal

__all__ = ["hub"]

GATE = {"extra_gated_prompt": "Be kind.\n---\nReally."}


def header_of(card):
    return yaml.safe_load(card.split("\n---\n")[0])


def edit(hub, text="", **changes):
    """As the Hub's editor does, which formats the whole header anew."""
    repo = hub.repos[REPO]
    card = repo.files()[CARD].decode()
    metadata = {key: value for key, value in (header_of(card) | changes).items() if value}
    body = card.split("\n---\n", 1)[1]
    repo.push({CARD: f"---\n{yaml.safe_dump(metadata)}---\n{body}{text}".encode()})
    return repo.head


def notes_of(folder, **options):
    notes = []
    release(folder, note=notes.append, **options)
    return notes


def test_the_recipes_metadata_reaches_the_hub_and_mends_a_lost_edit(hub, tmp_path, without_checks):
    def notes_with(metadata, **options):
        card = {"license": "mit", "language": "en", "pretty_name": "Toy", "metadata": metadata}
        toys.quick_build(toys.write_recipe(tmp_path, card=card, shards=1))
        return notes_of(Store.at(folder), **options)

    toys.write_jsonl(tmp_path / "data/part.jsonl", toys.words(20))
    folder = tmp_path / "builds/toy/dataset"
    assert notes_with({}) == []
    assert tuple(header_of((folder / CARD).read_text())) == WRITTEN_METADATA
    assert toys.manifest_of(folder)["format_version"] == 1
    edit(hub, **GATE)
    assert "`extra_gated_prompt`" in notes_with({}, dry_run=True)[0]
    more = GATE | {"viewer": False, "extra_gated_fields": {"Country": "country"}}
    assert notes_with(more) == []
    assert header_of(hub.repos[REPO].files()[CARD].decode()).items() >= more.items()
    assert load() == toys.rows_of(folder)
    assert Recipe.model_validate(toys.manifest_of(folder)["recipe"]).card.metadata == more


def test_metadata_merges_with_a_base_and_only_its_booleans_are_typed(tmp_path):
    toys.write_recipe(tmp_path, card={"metadata": GATE | {"license_name": "mine"}})
    (tmp_path / "other.yaml").write_text(
        "extends: recipe.yaml\n"
        "card: {metadata: {extra_gated_prompt: null, version: 1.10, more: [{a: False}, no]}}"
    )
    expected = {"license_name": "mine", "version": "1.10", "more": [{"a": False}, "no"]}
    assert json.dumps(Recipe.load(tmp_path / "other.yaml").card.metadata) == json.dumps(expected)


@pytest.mark.parametrize("key", WRITTEN_METADATA)
def test_a_key_that_pretok_writes_is_refused(tmp_path, key):
    advice = f"Set `card.{key}`" if key in ("license", "language", "pretty_name") else "Remove it"
    with pytest.raises(RecipeError, match=f"card.metadata: cannot set `{key}`, .* {advice}"):
        Recipe.load(toys.write_recipe(tmp_path, card={"metadata": {key: "x"}}))


@pytest.mark.parametrize("build", [A, B], ids=["same build", "next build"])
@pytest.mark.parametrize(
    ("changes", "named"),
    [
        (GATE, "`extra_gated_prompt`"),
        ({"license": "odc-by"}, "`license`"),
        ({"license": None}, "`license`"),
        ({"text": "Cite us."}, "its text"),
        ({"text": "Cite us.", "viewer": True}, "`viewer`, its text"),
    ],
)
def test_an_edit_is_named_before_it_is_lost(hub, tmp_path, build, changes, named):
    release(seal(tmp_path, A))
    edited, folder = edit(hub, **changes), seal(tmp_path, build)
    (foretold,), heads = notes_of(folder, dry_run=True), []
    assert f"overwrites the edits to {named}.\n" in foretold
    assert foretold.endswith(f"{hub.url}/datasets/{REPO}/blob/{edited}/{CARD}")
    release(folder, note=lambda note: heads.append((note, hub.repos[REPO].head)))
    assert heads == [(foretold, edited)]
    assert notes_of(folder) == []


def test_no_change_of_the_recipe_is_taken_for_an_edit(hub, tmp_path):
    first = seal(tmp_path, A, **GATE)
    for folder in (
        first,
        seal(tmp_path, A, words="new", licence="other"),
        seal(tmp_path, B),
        first,
    ):
        assert notes_of(folder) == []
        edit(hub)


def test_without_its_tag_a_release_still_shows_a_key_that_was_added(hub, tmp_path):
    release(seal(tmp_path, A, words="old"))
    hub.repos[REPO].tags.clear()
    assert notes_of(folder := seal(tmp_path, B), dry_run=True) == []
    edit(hub, **GATE)
    assert ["edits to `extra_gated_prompt`.\n" in note for note in notes_of(folder)] == [True]


def test_an_edit_to_the_placeholder_is_named(hub, tmp_path):
    hub.inject("commit", Refusal(403), skip=1)
    refusal(folder := seal(tmp_path, A))
    edit(hub, **GATE)
    assert ["edits to `extra_gated_prompt`.\n" in note for note in notes_of(folder)] == [True]


def test_a_header_that_no_longer_parses_is_an_edit(hub, tmp_path):
    release(folder := seal(tmp_path, A))
    hub.repos[REPO].push({CARD: folder.read(CARD).replace(b"{", b"{{", 1)})
    assert ["its text" in note for note in notes_of(folder)] == [True]
