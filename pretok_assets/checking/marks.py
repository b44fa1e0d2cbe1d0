"""What the checks of EOS and BOS have in common."""

from pretok_assets.recipe import Recipe
from pretok_assets.tokenizer.resolve import Vocabulary

IS_CHAT = "list_contains($chats::VARCHAR[], source)"
"""A chat template writes a conversation's last EOS itself, and may put a line end after it. So
that EOS counts as part of the text, and need not be the last token."""


def chats_of(recipe: Recipe) -> dict[str, list[str]]:
    return {"chats": [source.name for source in recipe.sources if source.chat]}


def without_marks(vocabulary: Vocabulary) -> str | None:
    has_marks = vocabulary.eos_id is not None or vocabulary.bos_id is not None
    return None if has_marks else "documents get neither an EOS nor a BOS"
