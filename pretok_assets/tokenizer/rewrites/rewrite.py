"""What a rewrite is, and the parts of a `tokenizer.json` from which one is made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from tokenizers import Tokenizer, models

from pretok_assets.tokenizer.encoded import Encoded

Json = dict[str, Any]
Engine = Callable[[list[str]], Encoded]

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


@dataclass(frozen=True)
class Rewrite:
    definition: str
    """The `tokenizer.json` that fastokens is given."""
    summary: str | None = None
    """How it differs from the publisher's, if it does."""
    encode: Callable[[Engine, list[str]], Encoded] = lambda engine, texts: engine(texts)
    """Gets the publisher's ids out of an engine that has loaded the definition."""


def write_definition(
    model: Json, added: list[Json], normalizers: list[Json], splitter: Json
) -> str:
    definition = {
        "model": model,
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": splitter,
    }
    return msgspec.json.encode(definition).decode()


def normalized_token(content: str, id_: int) -> Json:
    """An added token that is looked for after the normalizer has run."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)
    return {"id": id_, "content": content, "normalized": True, **flags}


def steps_of(tokenizer: Tokenizer) -> tuple[list[Json], list[Json]]:
    """List a tokenizer's normalizers and pre-tokenizers, without serializing its vocabulary."""
    shell = Tokenizer(models.BPE())
    shell.normalizer, shell.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
    parts = msgspec.json.decode(shell.to_str())
    return _listed(parts["normalizer"], "normalizers"), _listed(
        parts["pre_tokenizer"], "pretokenizers"
    )


def _listed(step: Json | None, key: str) -> list[Json]:
    return list(step.get(key, [step])) if step else []
