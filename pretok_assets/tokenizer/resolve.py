"""Settle, before any work, which tokenizer a recipe means and which ids frame a document."""

import hashlib
import json
import re
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from pretok_assets.errors import RecipeError
from pretok_assets.recipe import Recipe
from pretok_assets.tokenizer.engines import load_reference
from pretok_assets.tokenizer.published import find_published

# A bare `tokenizer.json` does not say what its special tokens are for, but their names do.
_USUAL_NAMES = {
    "eos": ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]"),
    "pad": ("<|padding|>", "<|pad|>", "<pad>", "[PAD]"),
    "unk": ("<unk>", "[UNK]"),
}
# Most vocabularies hold these as words, so a switch or an id would pass for a token's text.
_SWITCH_OR_NUMBER = re.compile(
    r"true|false|yes|no|y|n|on|off|null|nil|none|auto|[-+]?\d*\.?\d+", re.IGNORECASE
)


@dataclass(frozen=True)
class Vocabulary:
    """What the stages need to know of a tokenizer. Small enough to send with every task."""

    sha256: str
    size: int
    """One more than the largest id, which is not always the number of entries."""
    eos_id: int | None
    bos_id: int | None
    pad_id: int | None
    unk_id: int | None
    special_ids: tuple[int, ...]
    auto_disagreement: float | None

    @property
    def dtype(self) -> type[np.uint16] | type[np.uint32]:
        return np.uint16 if self.size <= 2**16 else np.uint32

    @property
    def width(self) -> int:
        """Bytes per token in the stages."""
        return np.dtype(self.dtype).itemsize


def resolve_tokenizer(recipe: Recipe) -> tuple[Vocabulary, bytes]:
    """The vocabulary, and the bytes of `tokenizer.json`."""
    published = find_published(recipe)
    definition = published.definition.encode()
    try:
        tokenizer = load_reference(definition, split_special=recipe.tokenize.splits_special)
    except ValueError as error:
        raise RecipeError(f"tokenize.tokenizer: this is not a tokenizer.json: {error}") from None
    added = tokenizer.get_added_tokens_decoder()
    special = {token.content: id_ for id_, token in sorted(added.items()) if token.special}
    before, after = _added_around(tokenizer)

    def own(role: str) -> int | None:
        stated = published.special_tokens.get(role)
        if role == "unk":
            stated = getattr(tokenizer.model, "unk_token", None) or stated
        names = [stated] if stated else [name for name in _USUAL_NAMES[role] if name in special]
        return tokenizer.token_to_id(names[0]) if len(names) == 1 else None

    def choose(key: str, setting: str, *candidates: int | None, needed: bool) -> int | None:
        if setting == "auto":
            chosen = next((id_ for id_ in candidates if id_ is not None), None)
            problem = "the tokenizer does not say which token this is"
        elif _SWITCH_OR_NUMBER.fullmatch(setting) and setting not in special:
            chosen, needed, problem = None, True, _explain_misreading(tokenizer, setting)
        else:
            chosen, needed = _find_token(tokenizer, setting), True
            problem = f"the tokenizer has no token {setting!r}"
        if chosen is None and needed:
            known = ", ".join(list(special)[:12]) or "none"
            words = ("auto",) if key == "pack.pad" else ("auto", "none")
            choices = "".join(f"`{word}` or " for word in words if word != setting)
            raise RecipeError(
                f"{key}: {problem}. Write {choices}a token's text. Special tokens: {known}."
            )
        return chosen

    eos, bos, pad = recipe.tokenize.eos, recipe.tokenize.bos, recipe.pack.pad
    own_eos = own("eos"), after[-1] if after else None
    eos_id = None if eos == "none" else choose("tokenize.eos", eos, *own_eos, needed=True)
    own_bos = before[0] if len(before) == 1 else None
    bos_id = None if bos == "none" else choose("tokenize.bos", bos, own_bos, needed=bool(before))
    vocabulary = Vocabulary(
        sha256=hashlib.sha256(definition).hexdigest(),
        size=max(tokenizer.get_vocab().values(), default=0) + 1,
        eos_id=eos_id,
        bos_id=bos_id,
        pad_id=choose("pack.pad", pad, own("pad"), eos_id, *own_eos, needed=recipe.pack.pads),
        # GPT-2 calls its EOS the unknown token, though it has a token for every byte.
        unk_id=None if own("unk") in own_eos else own("unk"),
        special_ids=tuple(special.values()),
        auto_disagreement=published.auto_disagreement,
    )
    return vocabulary, definition


def _find_token(tokenizer: Tokenizer, text: str) -> int | None:
    """By its name in the vocabulary, or by what it stands for: GPT-2's line end is named `Ċ`."""
    if (named := tokenizer.token_to_id(text)) is not None:
        return int(named)
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
    return ids[0] if len(ids) == 1 and tokenizer.decode(ids) == text else None


def _explain_misreading(tokenizer: Tokenizer, setting: str) -> str:
    problem = f"`{setting}` would be taken as ordinary text, not as a switch or an id"
    owners = (token for token, id_ in tokenizer.get_vocab().items() if str(id_) == setting)
    return problem + "".join(f" (the token with id {setting} is {token!r})" for token in owners)


def _added_around(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer's own template puts before and after a text."""
    encoding = tokenizer.encode("a", add_special_tokens=True)
    if 0 not in encoding.special_tokens_mask:
        return [], []
    mask = encoding.special_tokens_mask
    return encoding.ids[: mask.index(0)], encoding.ids[len(mask) - mask[::-1].index(0) :]


def describe_for_transformers(vocabulary: Vocabulary, tokenizer: Tokenizer) -> bytes:
    """A `tokenizer_config.json` under which `AutoTokenizer` takes `tokenizer.json` as it is."""
    ids = {"eos": vocabulary.eos_id, "bos": vocabulary.bos_id, "pad": vocabulary.pad_id}
    tokens = {f"{k}_token": tokenizer.id_to_token(v) for k, v in ids.items() if v is not None}
    return json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **tokens}, indent=2).encode()
