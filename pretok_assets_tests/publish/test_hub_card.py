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


def test_an_edit_that_was_moved_into_the_recipe_reaches_the_hub(hub, tmp_path, without_checks):
    def notes_with(metadata, **options):
        card = {"license": "mit", "language": "en", "pretty_name": "Toy", "metadata": metadata}
        toys.quick_build(toys.write_recipe(tmp_path, card=card, shards=1))
        return notes_of(Store.at(folder), **options)

    toys.write_jsonl(tmp_path / "data/part.jsonl", toys.words(20))
    folder = tmp_path / "builds/toy/dataset"
    assert notes_with({}) == []
    assert tuple(header_of((folder / CARD).read_text())) == WRITTEN_METADATA
    assert toys.manifest_of(folder)["format_version"] == 2
    edit(hub, **GATE)
    assert "`extra_gated_prompt`" in refusal(Store.at(folder))
    more = GATE | {"viewer": False, "extra_gated_fields": {"Country": "country"}}
    assert notes_with(more, gated="auto") == [f"Set the gate of {REPO} to auto."]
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
def test_an_edit_is_lost_only_when_the_user_says_so(hub, tmp_path, build, changes, named):
    release(seal(tmp_path, A))
    edited, folder, before = edit(hub, **changes), seal(tmp_path, build), hub.state()
    for dry_run in (True, False):
        message = refusal(folder, dry_run=dry_run)
        assert f"would overwrite {named}. Nothing" in message
        assert f"{hub.url}/datasets/{REPO}/blob/{edited}/{CARD}" in message
    assert hub.state() == before
    release(folder, overwrite_card=True)
    assert hub.repos[REPO].files()[CARD] == folder.read(CARD)
    assert release(folder).commits == 0


def test_no_change_of_the_recipe_is_taken_for_an_edit(hub, tmp_path):
    first = seal(tmp_path, A, viewer=True)
    for folder in (
        first,
        seal(tmp_path, A, words="new", licence="other"),
        seal(tmp_path, B),
        first,
    ):
        assert notes_of(folder) == []
        edit(hub)


def test_without_its_tag_a_card_may_have_been_edited(hub, tmp_path):
    release(seal(tmp_path, A, words="old"))
    hub.repos[REPO].tags.clear()
    assert "no release tag shows" in refusal(folder := seal(tmp_path, B))
    assert release(folder, overwrite_card=True).commits


def test_an_edit_to_the_placeholder_is_named(hub, tmp_path):
    hub.inject("commit", Refusal(403), skip=1)
    refusal(folder := seal(tmp_path, A))
    edit(hub, **GATE)
    assert "overwrite `extra_gated_prompt`. " in refusal(folder)


@pytest.mark.parametrize(
    "rewrite", [lambda card: card.replace(b"{", b"{{", 1), lambda card: b"All my own words."]
)
def test_a_card_that_is_no_longer_recognized_is_an_edit(hub, tmp_path, rewrite):
    release(folder := seal(tmp_path, A))
    hub.repos[REPO].push({CARD: rewrite(folder.read(CARD))})
    assert "its text" in refusal(folder)
    assert release(folder, overwrite_card=True).commits


@pytest.mark.usefixtures("without_checks")
def test_a_release_that_stopped_before_its_tag_is_not_taken_for_an_edit(hub, tmp_path):
    def built(texts):
        return Store.at(toys.quick_build(toys.write_recipe(tmp_path, texts, shards=1)))

    hub.inject("tag", Refusal(403))
    assert "403" in refusal(built(toys.words(10)))
    release(folder := built(toys.words(20)))
    assert load() == toys.rows_of(folder.url)
