"""A release shows its files to nobody whom the recipe does not mean."""

import pytest

from pretok_assets import Recipe
from pretok_assets.errors import RecipeError
from pretok_assets_tests import toys
from pretok_assets_tests.publish.test_hub import REPO, A, B, hub, refusal, release, seal
from pretok_assets_tests.publish.test_hub_card import GATE

__all__ = ["hub"]


@pytest.mark.parametrize("private", [True, False])
def test_a_new_repository_is_as_private_as_the_recipe_says(hub, tmp_path, private):
    release(seal(tmp_path, A), private=private)
    assert (hub.repos[REPO].private, hub.repos[REPO].gated) == (private, False)


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_private_release_to_a_public_repository_is_refused(hub, tmp_path, dry_run):
    hub.create(REPO, private=False)
    before = hub.state()
    assert "`release.private: false`" in refusal(seal(tmp_path, A), dry_run=dry_run)
    assert hub.state() == before


def test_a_public_repository_that_appears_at_the_last_moment_gets_nothing(hub, tmp_path):
    hub.inject("create", lambda: hub.create(REPO, private=False))
    assert "not as private" in refusal(seal(tmp_path, A))
    assert (len(hub.repos[REPO].commits), hub.uploads) == (1, [])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"release": {"repo": REPO}}, "is public"),
        ({"release": {"repo": REPO, "private": False}, "card": {"metadata": GATE}}, "not gated"),
    ],
)
def test_the_command_refuses_before_it_builds(hub, tmp_path, run, settings, message):
    hub.create(REPO, private=False)
    refused = run("release", toys.write_recipe(tmp_path, ["a"], **settings))
    assert (refused.code, message in refused.err) == (1, True)
    assert not (tmp_path / "builds").exists()


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("gated", ["auto", "manual"])
def test_the_gate_is_up_before_anything_is_sent(hub, tmp_path, gated, exists):
    if exists:
        hub.create(REPO, private=False)
    folder, gates, before = seal(tmp_path, A, **GATE), [], hub.state()
    release(folder, private=False, gated=gated, dry_run=True, note=(notes := []).append)
    assert (hub.state(), notes) == (before, [f"A release would set the gate of {REPO} to {gated}."])
    for route in ("preupload", "commit"):
        hub.inject(route, lambda: gates.append(hub.repos[REPO].gated))
    release(folder, private=False, gated=gated)
    assert gates == [gated, gated]


def test_a_gate_that_the_hub_did_not_set_stops_the_release(hub, tmp_path):
    hub.inject("settings", lambda: setattr(hub.repos[REPO], "gated", False), after=True)
    assert "as gated" in refusal(seal(tmp_path, A), private=False, gated="manual")
    assert len(hub.repos[REPO].commits) == 1


@pytest.mark.parametrize("exists", [False, True])
def test_terms_that_nobody_would_be_asked_to_accept_are_refused(hub, tmp_path, exists):
    if exists:
        hub.create(REPO, private=False)
    before = hub.state()
    assert "Set `release.gated`" in refusal(seal(tmp_path, A, **GATE), private=False)
    assert hub.state() == before


def test_a_release_tightens_a_gate_and_never_opens_a_repository(hub, tmp_path):
    (repo := hub.create(REPO)).gated, notes = "auto", []
    release(seal(tmp_path, A, **GATE), private=False)
    assert (repo.private, repo.gated) == (True, "auto")
    release(seal(tmp_path, B), gated="manual")
    release(seal(tmp_path, B), gated="auto", note=notes.append)
    assert (repo.gated, ["never loosens" in note for note in notes]) == ("manual", [True])


def test_a_strangers_repository_is_not_gated(hub, tmp_path):
    repo = hub.create(REPO, {"README.md": b"theirs"})
    assert "did not write" in refusal(seal(tmp_path, A), gated="manual")
    assert not repo.gated


def test_the_gate_is_false_auto_or_manual(tmp_path):
    def gate_of(value):
        recipe = toys.write_recipe(tmp_path, release={"repo": REPO, "gated": value})
        return Recipe.load(recipe).release.gated

    assert [gate_of(value) for value in (False, "auto", "manual")] == [False, "auto", "manual"]
    with pytest.raises(RecipeError, match=r"release\.gated: .*manual"):
        gate_of(True)
