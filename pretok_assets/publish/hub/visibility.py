"""Who may download a repository. A release never lets in more people than its recipe says.

It may add or tighten a gate, but never opens a repository, since that would open earlier releases.
"""

from typing import Literal, NamedTuple

from pretok_assets.errors import PretokError
from pretok_assets.recipe import Release

Gate = Literal[False, "auto", "manual"]
_LOOSEST_FIRST: tuple[Gate, ...] = (False, "auto", "manual")


class Visibility(NamedTuple):
    private: bool
    gated: Gate = False


def visibility_for(release: Release, found: Visibility | None, card_keys: list[str]) -> Visibility:
    """The visibility to publish with. Raises if it would show more than the user means to."""
    found = found or Visibility(release.private)  # as a new repository is created
    if release.private and not found.private:
        raise PretokError(
            f"{release.repo} is public, and `release.private` is true, as it is by default. "
            "Nothing was uploaded.\nMake the repository private on the Hub, or set "
            "`release.private: false` to publish to everyone."
        )
    gated = max(found.gated, release.gated, key=_LOOSEST_FIRST.index)
    if not gated and (key := next((k for k in card_keys if k.startswith("extra_gated_")), None)):
        raise PretokError(
            f"`card.metadata` has `{key}`, but {release.repo} is not gated, so nobody would be "
            "asked. Nothing was uploaded.\nSet `release.gated` to `auto` or `manual`, or remove "
            "the `extra_gated_` keys."
        )
    return Visibility(found.private, gated)
