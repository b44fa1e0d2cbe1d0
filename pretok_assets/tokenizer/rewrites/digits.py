"""Rewrite a SmolLM2 style tokenizer, which splits off each digit before GPT-2's pattern runs.

An added token splits a text just as the `Digits` step does. So every digit becomes an added token,
which leaves only GPT-2's pre-tokenizer, for which fastokens has a scanner.
"""

from functools import cache

import msgspec
from tokenizers.pre_tokenizers import Digits

from pretok_assets.tokenizer.reference import JsonReference, Reference
from pretok_assets.tokenizer.rewrites.aliases import Aliases
from pretok_assets.tokenizer.rewrites.rewrite import (
    Rewrite,
    normalized_token,
    steps_of,
    write_definition,
)

_EACH_DIGIT = {"type": "Digits", "individual_digits": True}
_PLANES_WITH_DIGITS = (range(0xD800), range(0xE000, 0x20000))


def digits_as_added_tokens(reference: Reference) -> Rewrite | None:
    if not isinstance(reference, JsonReference) or not reference.is_bpe:
        return None
    normalizers, splitters = steps_of(reference.tokenizer)
    if normalizers or splitters[:-1] != [_EACH_DIGIT] or splitters[-1]["type"] != "ByteLevel":
        return None
    parts = msgspec.json.decode(reference.tokenizer.to_str())
    added, meanings = parts["added_tokens"], {d: reference.encode(d).tolist() for d in digits()}
    # Digits are matched in the same pass as the normalized tokens, so none may contain a digit.
    rivals = "".join(token["content"] for token in added if token["normalized"])
    if not meanings.keys().isdisjoint(rivals) or not all(meanings.values()):
        return None

    first = max(reference.vocabulary().values()) + 1
    long = {digit: ids for digit, ids in meanings.items() if len(ids) > 1}
    added += [normalized_token(d, ids[0]) for d, ids in meanings.items() if d not in long]
    added += [normalized_token(digit, id_) for id_, digit in enumerate(long, first)]
    aliases = Aliases(first, list(long.values()))
    return Rewrite(
        write_definition(parts["model"], added, [], splitters[-1]),
        "with digits as added tokens",
        lambda engine, texts: aliases.resolve(engine(texts)),
    )


@cache
def digits() -> list[str]:
    """Every digit, according to `tokenizers`, whose Unicode version may differ from Python's."""
    every = "x".join(chr(point) for plane in _PLANES_WITH_DIGITS for point in plane)
    # With an "x" between all the characters, every second part is a digit.
    return [part for part, _ in Digits(individual_digits=True).pre_tokenize_str(every)[1::2]]
