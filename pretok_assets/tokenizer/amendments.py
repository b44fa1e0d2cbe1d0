"""Apply `tokenizer_config.json`, and the recipe's added tokens, to a tokenizer's definition.

If the settings change nothing, the publisher's exact bytes are kept. Throughout, `auto` is the
tokenizer as `AutoTokenizer` loads it.
"""

import json
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer, processors

from pretok_assets.errors import RecipeError
from pretok_assets.tokenizer.reference import JSON_FILE, JsonReference, is_sentencepiece

Settings = Mapping[str, Any]

_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def with_tokens(definition: bytes, tokens: tuple[str, ...]) -> bytes:
    """Add special tokens after the last id. An added token that is there already keeps its id."""
    if not tokens:
        return definition
    if is_sentencepiece(definition):
        raise RecipeError(f"tokenize.add_tokens: it needs the model's {JSON_FILE}.")
    tokenizer = Tokenizer.from_buffer(definition)
    added = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    due = max(tokenizer.get_vocab().values()) + 1
    for name in (name for name in tokens if name not in added or not added[name].special):
        tokenizer.add_special_tokens([name])
        if name not in added and (id_ := tokenizer.token_to_id(name)) != due:
            raise RecipeError(
                f"tokenize.add_tokens: {name!r} would get the id {id_}, which is not after the "
                "last.\nIf it is an ordinary token of the tokenizer, choose another text."
            )
        due += name not in added
    return str(tokenizer.to_str()).encode()


def amend_json(definition: bytes, settings: Settings, auto: Any, stated: Any) -> bytes:
    """Apply the settings to a `tokenizer.json`.

    `stated` is the tokenizer loaded with the generic class. It is `auto` if no class is named.
    """
    tokenizer = Tokenizer.from_buffer(definition)
    published = tokenizer.to_str()
    own = tokenizer.get_added_tokens_decoder()
    for id_, token in sorted(stated.added_tokens_decoder.items()):
        if own.get(id_) != token:
            tokenizer.add_tokens([token])
    if (wanted := settings.get("add_bos_token")) is not None:
        _set_bos(tokenizer, bool(wanted), auto.bos_token)

    parts = json.loads(tokenizer.to_str())
    if (normalizer := parts["normalizer"] or {}).get("type") == "BertNormalizer":
        normalizer |= {to: settings[key] for key, to in _BERT_OPTIONS.items() if key in settings}
    if (wanted := settings.get("add_prefix_space")) is not None:
        _set_prefix_space(parts, bool(wanted), has_class=auto is not stated)
    amended: str = Tokenizer.from_str(json.dumps(parts)).to_str()
    return definition if amended == published else amended.encode()


def _set_bos(tokenizer: Tokenizer, wanted: bool, bos: str | None) -> None:
    before, after = JsonReference(tokenizer.to_str().encode(), False).template()
    bos_id = tokenizer.token_to_id(bos) if wanted and bos else None
    if bool(before) == wanted or (wanted and bos_id is None):
        return
    before = [] if bos_id is None else [bos_id]
    # Name the tokens by their ids, since a token's text may contain the template's syntax.
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[*map(str, before), "$A", *map(str, after)],
        special_tokens=[
            {"id": str(id_), "ids": [id_], "tokens": [tokenizer.id_to_token(id_)]}
            for id_ in dict.fromkeys(before + after)
        ],
    )


def _set_prefix_space(parts: dict[str, Any], wanted: bool, *, has_class: bool) -> None:
    """Apply `add_prefix_space`. As in transformers, it affects `▁` only if a class is named."""
    splitter, normalizer = parts["pre_tokenizer"] or {}, parts["normalizer"] or {}
    if splitter.get("type") == "ByteLevel":
        splitter["add_prefix_space"] = wanted
    if not has_class:
        return
    steps = normalizer.get("normalizers", [])
    if not wanted:
        steps[:] = [step for step in steps if step["type"] != "Prepend"]
    for step in splitter.get("pretokenizers", [splitter]):
        if step.get("type") == "Metaspace" and wanted == (step["prepend_scheme"] == "never"):
            step["prepend_scheme"] = "first" if wanted else "never"


def amend_model(
    definition: bytes, settings: Settings, added: Mapping[str, int], auto: Any, has_class: bool
) -> bytes:
    """Give a SentencePiece model its added tokens, and the ids that its tokenizer class uses."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model, piece = ModelProto.FromString(definition), ModelProto.SentencePiece
    pieces = {each.piece: each for each in model.pieces}
    stated = {int(id_): token for id_, token in settings.get("added_tokens_decoder", {}).items()}
    stated = stated or {id_: {"content": name} for name, id_ in added.items()}
    special = {token["content"] for token in stated.values() if token.get("special")}
    names = _number(model, auto.get_vocab(), {id_: t["content"] for id_, t in stated.items()})

    amended = ModelProto.FromString(definition)
    del amended.pieces[:]
    for id_ in range(max(names) + 1):
        name = names.get(id_, f"<unused id {id_}>")
        is_control = name in auto.all_special_tokens or id_ not in names
        # A text's spaces have become `▁` by the time that it is matched.
        new = piece(piece=name.replace(" ", "▁"), type=piece.USER_DEFINED)
        if is_control or new.piece in pieces:
            new = piece(piece=name, type=piece.CONTROL)
        amended.pieces.append(pieces.get(name, new))
        if name in special and amended.pieces[-1].type == piece.USER_DEFINED:
            amended.pieces[-1].type = piece.CONTROL
    if has_class and settings.get("add_prefix_space") is False:
        amended.normalizer_spec.add_dummy_prefix = False
    return definition if amended == model else bytes(amended.SerializeToString())


def _number(model: Any, by_class: Mapping[str, int], stated: Mapping[int, str]) -> dict[int, str]:
    """Map each id to its token. Classes like XLM-R's shift the model's ids to fit in their own."""
    words = {p.piece: id_ for id_, p in enumerate(model.pieces) if p.type == p.NORMAL}
    moved = set(stated.values())
    names = {id_: name for name, id_ in by_class.items() if name not in moved}
    if all(by_class.get(word, id_) == id_ for word, id_ in words.items()):
        own = dict(enumerate(piece.piece for piece in model.pieces))
        known = set(own.values())
        names = {id_: name for id_, name in names.items() if name not in known} | own
    elif lost := words.keys() - by_class.keys():
        raise ValueError(
            f"its class has no id for {min(lost)!r}. Use the publisher's tokenizer.json"
        )
    return {id_: name for id_, name in names.items() if name not in moved} | dict(stated)
