"""Find the edits that were made to the card on the Hub, and that a release would overwrite.

The release tags keep the card as pretok left it, so any machine can tell an edit on the Hub from a
change of the recipe. Headers are compared by value, since the Hub's editor reformats them.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import yaml

from pretok_assets.publish.hub.contents import Contents
from pretok_assets.publish.hub.plan import Snapshot
from pretok_assets.publish.hub.repository import Repository
from pretok_assets.quality.text import printable
from pretok_assets.recipe.model import WRITTEN_METADATA
from pretok_assets.store.dataset import CARD, PLACEHOLDER_CARD, build_of

_HEADER = re.compile(r"\s*---\n(.*?)\n---[ \t]*\n(.*)", re.DOTALL)


class _Card(NamedTuple):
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


def lost_edits(repo: Repository, contents: Contents, start: Snapshot) -> Iterator[str]:
    """Yield a warning if this release would overwrite edits to the card."""
    if start.card is None or start.card in (contents.card_text, PLACEHOLDER_CARD):
        return
    theirs, new = _Card.parse(start.card), _Card.parse(contents.card_text)
    if edited := _edited(theirs, _written(repo, start, theirs), new):
        yield printable(
            f"Warning: the card of {repo.name} was edited on the Hub, and this release overwrites "
            f"the edits to {', '.join(edited)}.\nTo keep them, put them under `card` in the "
            "recipe: further keys in `card.metadata`, and text in `card.description`. The edited "
            f"card stays at {repo.url}/blob/{start.commit}/{CARD}"
        )


def _written(repo: Repository, start: Snapshot, theirs: _Card) -> list[_Card]:
    """The cards that pretok may have left on `main`."""
    builds, placeholder = set(map(build_of, start.files)), _Card.parse(PLACEHOLDER_CARD)
    tags = (re.fullmatch("([0-9a-f]{16})-[0-9a-f]{8}", tag) for tag in repo.tags())
    cards = [_Card.parse(repo.snapshot(t[0]).card or "") for t in tags if t and t[1] in builds]
    is_held = theirs.metadata.get("configs") == placeholder.metadata["configs"]
    return cards + [placeholder] * is_held


def _edited(theirs: _Card, written: list[_Card], new: _Card) -> list[str]:
    """List the parts of the card that are neither as pretok wrote them nor as it will now."""
    known = [*written, new]
    keys = dict.fromkeys(key for card in (theirs, *known) for key in card.metadata)
    # With no release tag to compare with, an edit shows only as a key that pretok never writes.
    edited = [
        f"`{key}`"
        for key in keys
        if all(theirs.metadata.get(key) != card.metadata.get(key) for card in known)
        and (written or (key in theirs.metadata and key not in WRITTEN_METADATA))
    ]
    is_reworded = bool(written) and all(theirs.text != card.text for card in known)
    return edited + ["its text"] * is_reworded
