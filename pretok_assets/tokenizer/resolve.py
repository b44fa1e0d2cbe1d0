"""Settle, before any work, which tokenizer a recipe means and which ids frame a document."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pretok_assets.errors import RecipeError
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.model import locate
from pretok_assets.tokenizer.amendments import with_tokens
from pretok_assets.tokenizer.chat import ChatTemplate, compiled
from pretok_assets.tokenizer.configured import Published
from pretok_assets.tokenizer.probe import Disagreement
from pretok_assets.tokenizer.published import find_published
from pretok_assets.tokenizer.reference import (
    JSON_FILE,
    FileName,
    Reference,
    is_sentencepiece,
    load_reference,
)
from pretok_assets.tokenizer.token_template import TokenTemplate

# A bare `tokenizer.json` does not say what its special tokens are for, but their names do.
_USUAL_NAMES = {
    "eos": ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]"),
    "pad": ("<|padding|>", "<|pad|>", "<pad>", "[PAD]"),
    "unk": ("<unk>", "[UNK]"),
}
_ENDS_A_TURN = re.compile(r"\W+(im_end|eo[tm](_id)?|end|return|\w*turn\w*)\W+", re.IGNORECASE)
_ENDS_A_DOCUMENT = re.compile(
    r"\W+(end.?of.?(text|sentence|document)|eos(_token)?|eod)\W+|</s>", re.IGNORECASE
)
# Most vocabularies have these words as tokens, so `eos: true` or `eos: 2` would silently match.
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
    unk_id: int | None = None
    special_ids: tuple[int, ...] = ()
    file: FileName = JSON_FILE
    auto_disagreement: Disagreement | None = None
    chat_eos_id: int | None = None
    """Ends a conversation. Under `eos: auto` it may end a turn, and so differ from `eos_id`."""
    chat: ChatTemplate | None = None
    """The chat template, which is set only if the recipe has `chat` or `chat_template`."""
    templates: dict[str, TokenTemplate] = field(default_factory=dict)
    """By source, each `template` that writes special tokens."""

    def composer_of(self, source: Source) -> ChatTemplate | TokenTemplate | None:
        if source.chat and self.chat:
            return replace(self.chat, masks=source.loss == "assistant")
        return self.templates.get(source.name)

    @property
    def chat_hash(self) -> str | None:
        texts = self.chat and json.dumps([self.chat.text, self.chat.text_with_tools])
        return hashlib.sha256(texts.encode()).hexdigest()[:16] if texts else None

    @property
    def dtype(self) -> type[np.uint16] | type[np.uint32]:
        return np.uint16 if self.size <= 2**16 else np.uint32

    @property
    def width(self) -> int:
        """Bytes per token in the stages."""
        return np.dtype(self.dtype).itemsize


def resolve_tokenizer(recipe: Recipe) -> tuple[Vocabulary, Reference]:
    published = find_published(recipe)
    try:
        definition = with_tokens(published.definition, recipe.tokenize.add_tokens)
        reference = load_reference(definition, split_special=recipe.tokenize.splits_special)
    except ValueError as error:
        kind = "whole SentencePiece model" if is_sentencepiece(published.definition) else JSON_FILE
        raise RecipeError(f"tokenize.tokenizer: this is not a {kind}: {error}") from None
    ids, special = reference.vocabulary(), reference.special
    before, after = reference.template()
    before = [ids.get(name, -1) for name in published.opening] or before
    roles = published.roles | {
        r: t for r, t in reference.roles.items() if r == "unk" or r not in published.roles
    }

    def own(role: str) -> int | None:
        names = [roles[role]] if role in roles else [n for n in _USUAL_NAMES[role] if n in special]
        return ids.get(names[0]) if len(names) == 1 else None

    def choose(key: str, setting: str, *candidates: int | None, needed: bool) -> int | None:
        if setting == "auto":
            chosen = next((id_ for id_ in candidates if id_ is not None), None)
            problem = "the tokenizer does not say which token this is"
        elif _SWITCH_OR_NUMBER.fullmatch(setting) and setting not in special:
            chosen, needed, problem = None, True, _explain_misreading(ids, setting)
        else:
            chosen, needed = ids.get(setting, _spelled_by(reference, setting)), True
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
    chat_eos_id = eos_id
    if eos_id is not None and eos == "auto" and not all(source.chat for source in recipe.sources):
        eos_id = _end_of_documents(reference, eos_id)
    own_bos = before[0] if len(before) == 1 and before[0] >= 0 else None
    bos_id = None if bos == "none" else choose("tokenize.bos", bos, own_bos, needed=bool(before))
    marks = {"bos_token": bos_id, "eos_token": chat_eos_id}
    named = {name: reference.name_of(id_) for name, id_ in marks.items() if id_ is not None}
    vocabulary = Vocabulary(
        sha256=hashlib.sha256(reference.definition).hexdigest(),
        size=max(ids.values(), default=0) + 1,
        eos_id=eos_id,
        bos_id=bos_id,
        pad_id=choose("pack.pad", pad, own("pad"), eos_id, *own_eos, needed=recipe.pack.pads),
        # Settings may name an unknown token, often the EOS, though every byte has a token.
        unk_id=None if reference.is_bpe and "unk" not in reference.roles else own("unk"),
        special_ids=tuple(special.values()),
        file=reference.file,
        auto_disagreement=published.auto_disagreement,
        chat_eos_id=chat_eos_id,
        chat=_chat_template(recipe, published, reference, named),
        templates=dict(_token_templates(recipe, reference)),
    )
    return vocabulary, reference


def _chat_template(
    recipe: Recipe, published: Published, reference: Reference, named: dict[str, str]
) -> ChatTemplate | None:
    """`named` gives a template its `bos_token` and `eos_token` if the tokenizer has no settings."""
    text, with_tools = map(published.chat_templates.get, ("default", "tool_use"))
    if path := recipe.tokenize.chat_template:
        key, whose, with_tools = "tokenize.chat_template", path, None
        try:
            text = Path(locate(recipe, path)).read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            raise RecipeError(f"{key}: cannot read it as a UTF-8 file: {error}") from None
    elif numbers := [n for n, source in enumerate(recipe.sources) if source.chat]:
        key, whose = f"sources[{numbers[0]}].chat", "the tokenizer"
    else:
        return None
    if not text:
        raise RecipeError(
            f"{key}: {whose} has no chat template.\nUse its instruct model's tokenizer, name a "
            "file in `tokenize.chat_template`, or write a `template` instead."
        )
    _require_json(key, reference)
    try:
        compiled(text)
    except ValueError as error:
        raise RecipeError(f"{key}: the chat template {error}.") from None
    chat = ChatTemplate(text, published.named_tokens or named, tuple(reference.special), with_tools)
    return chat.with_turn_marks(reference.added)


def _token_templates(recipe: Recipe, reference: Reference) -> Iterator[tuple[str, TokenTemplate]]:
    for number, source in enumerate(recipe.sources):
        key = f"sources[{number}].template"
        try:
            template = source.template and TokenTemplate.of(source.template, reference)
        except ValueError as error:
            raise RecipeError(f"{key}: {error}.") from None
        if template and (source.has_fim or reference.splits_special):
            _require_json(key, reference)
        if template and reference.file == JSON_FILE:
            yield source.name, template


def _require_json(key: str, reference: Reference) -> None:
    if reference.file != JSON_FILE:
        raise RecipeError(
            f"{key}: the tokenizer is a SentencePiece model, which does not define the ids next to "
            f"a special token.\nUse the same model's {JSON_FILE}."
        )


def _spelled_by(reference: Reference, text: str) -> int | None:
    """Find the one token that encodes a text. Its name may differ: GPT-2 calls a newline `Ċ`."""
    ids = reference.encode(text).tolist()
    # SentencePiece-style tokenizers put a space token in front, which decodes to nothing.
    ids = ids[1:] if len(ids) == 2 and not reference.decode(ids[:1]) else ids
    return ids[0] if len(ids) == 1 and reference.decode(ids) == text else None


def _explain_misreading(ids: dict[str, int], setting: str) -> str:
    problem = f"`{setting}` would be taken as ordinary text, not as a switch or an id"
    owners = (token for token, id_ in ids.items() if str(id_) == setting)
    return problem + "".join(f" (the token with id {setting} is {token!r})" for token in owners)


def _end_of_documents(reference: Reference, eos_id: int) -> int:
    """The tokenizer's EOS, unless that ends a chat turn, as an instruct tokenizer's does."""
    if not _ENDS_A_TURN.fullmatch(eos := reference.name_of(eos_id)):
        return eos_id
    meant = [name for name in reference.special if _ENDS_A_DOCUMENT.fullmatch(name)]
    if len(meant) == 1:
        return reference.special[meant[0]]
    choice = " or ".join(json.dumps(name, ensure_ascii=False) for name in meant)
    raise RecipeError(
        f"tokenize.eos: the tokenizer's EOS, {eos}, ends a chat turn, and it does not say which "
        f"token ends a document.\nSet this key to {choice or 'the EOS of the base model'}, or to "
        f'"{eos}" to use that all the same.'
    )
