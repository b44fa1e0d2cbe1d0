"""Refuse a release that would overwrite an edit that was made to the card on the Hub.

A card's checksum shows that it is unchanged. Otherwise it is compared with the one at its release's
tag, to name the edits. Headers are compared by value, since the Hub's editor reformats them.
"""

import re
from typing import Any, NamedTuple, Self

import yaml

from pretok_assets.dataset.text import printable
from pretok_assets.errors import PretokError
from pretok_assets.io.hub import release_tags
from pretok_assets.publish.hub.contents import Contents
from pretok_assets.publish.hub.plan import Snapshot
from pretok_assets.publish.hub.repository import Repository
from pretok_assets.store.dataset import CARD, PLACEHOLDER_CARD, build_in_card, has_own_checksum

_HEADER = re.compile(r"\s*---\n(.*?)\n---[ \t]*\n(.*)", re.DOTALL)


class ParsedCard(NamedTuple):
    metadata: dict[Any, Any]
    text: str

    @classmethod
    def parse(cls, card: str) -> Self:
        """Split a card into its header and its text. An unreadable header counts as text."""
        card = card.replace("\r\n", "\n")
        found = _HEADER.fullmatch(card)
        try:
            if found and isinstance(metadata := yaml.safe_load(found[1]), dict):
                return cls(metadata, found[2].strip())
        except (yaml.YAMLError, ValueError, RecursionError):
            pass
        return cls({}, card.strip())


def require_unedited(repo: Repository, contents: Contents, start: Snapshot) -> None:
    if start.card is None or start.card == PLACEHOLDER_CARD or has_own_checksum(start.card):
        return
    theirs, written = ParsedCard.parse(start.card), _written(repo, start)
    if edited := _edited(theirs, [*written, ParsedCard.parse(contents.card_text)]):
        problem = f"was edited on the Hub, and a release would overwrite {', '.join(edited)}"
        if not written:
            problem = "may have been edited on the Hub: no release tag shows how pretok left it"
        raise PretokError(
            printable(
                f"The card of {repo.name} {problem}. Nothing was uploaded.\nTo keep the edits, put "
                "them under `card` in the recipe: further keys in `card.metadata`, and text in "
                "`card.description`. Then run `pretok release --overwrite-card` once. The card is "
                f"at {repo.url}/blob/{start.commit}/{CARD}"
            )
        )


def _written(repo: Repository, start: Snapshot) -> list[ParsedCard]:
    """The cards that pretok may have left on `main`."""
    if not (build := build_in_card(start.card or "")):
        return [ParsedCard.parse(PLACEHOLDER_CARD)]
    tags = release_tags(repo.tags(), build)
    return [ParsedCard.parse(repo.snapshot(tag).card or "") for tag in tags]


def _edited(theirs: ParsedCard, known: list[ParsedCard]) -> list[str]:
    """List the parts of the card that are neither as pretok wrote them nor as it will now."""
    keys = dict.fromkeys(key for card in (theirs, *known) for key in card.metadata)
    edited = [
        f"`{key}`"
        for key in keys
        if all(theirs.metadata.get(key) != card.metadata.get(key) for card in known)
    ]
    return edited + ["its text"] * all(theirs.text != card.text for card in known)
