"""Definitions that give a tokenizer's ids, but that fastokens encodes more quickly.

fastokens is several times quicker when bytes are its alphabet and one of its own scanners finds the
words. Each rewrite brings a family of tokenizers into that form, and declines any tokenizer for
which it cannot show that the ids stay the same. A rewrite is never stored or shipped.
"""

from collections.abc import Iterator

from pretok_assets.tokenizer.reference import JsonReference, Reference
from pretok_assets.tokenizer.rewrites.byte_level import as_byte_level
from pretok_assets.tokenizer.rewrites.digits import digits_as_added_tokens
from pretok_assets.tokenizer.rewrites.rewrite import Engine, Rewrite

__all__ = ["Engine", "Rewrite", "candidates"]


def candidates(reference: Reference) -> Iterator[Rewrite]:
    """Yield the rewrites that apply, fastest first, and then an unchanged `tokenizer.json`."""
    for rewrite in (digits_as_added_tokens, as_byte_level):
        if rewritten := rewrite(reference):
            yield rewritten
    if isinstance(reference, JsonReference):
        yield Rewrite(reference.tokenizer.to_str())
