"""Read a tokenizer of Llama 2's kind, from a `tokenizer.json` or from a SentencePiece model.

Such a tokenizer writes a space as `▁`, merges characters across a whole text, and spells any
character that it lacks in bytes. Anything that does more than this is declined.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import msgspec
from tokenizers import models

from pretok_assets.tokenizer.reference import JsonReference, Reference
from pretok_assets.tokenizer.rewrites.rewrite import Json, normalized_token, steps_of

SPACE = "▁"
BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]

Prefix = Literal["never", "text", "bare text", "part", "bare part"]
"""What gets a space in front: the whole text, or each part of it between added tokens. "Bare" means
that it gets one only if it starts with neither a space nor an added token."""

_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_PREPEND = {"type": "Prepend", "prepend": SPACE}
_METASPACE = {"type": "Metaspace", "replacement": SPACE, "split": False}
_METASPACE_PREFIXES: dict[str, Prefix] = {
    "never": "never",
    "first": "bare text",
    "always": "bare part",
}
_OTHER_WAYS_TO_MERGE = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")


@dataclass(frozen=True)
class Pieces:
    vocabulary: dict[str, int]
    merges: list[tuple[str, str]]
    added: list[Json]
    prefix: Prefix
    model: models.BPE
    """Applies the merges to a stretch of text, and does nothing else."""


def read_pieces(reference: Reference) -> Pieces | None:
    if not reference.is_bpe:
        return None
    is_json = isinstance(reference, JsonReference)
    pieces = _read_json(reference) if is_json else _read_model(reference.definition)
    return pieces if pieces and _is_complete(pieces.vocabulary) else None


def _is_complete(vocabulary: dict[str, int]) -> bool:
    """Whether the ids have no gaps, and every byte has a token that no merge can make or use."""
    like_bytes = {piece for piece in vocabulary if "0x" in piece or "<0" in piece}
    has_gaps = sorted(vocabulary.values()) != [*range(len(vocabulary))]
    return like_bytes == set(BYTE_PIECES) and vocabulary.keys() >= {SPACE, "'"} and not has_gaps


def _read_json(reference: Any) -> Pieces | None:
    tokenizer, model = reference.tokenizer, reference.tokenizer.model
    if not model.byte_fallback or any(getattr(model, way) for way in _OTHER_WAYS_TO_MERGE):
        return None
    normalizers, splitters = steps_of(tokenizer)
    if not (prefix := _prefix_of(normalizers, splitters)):
        return None
    parts = msgspec.json.decode(tokenizer.to_str())
    added = parts["added_tokens"]
    # Such a token does not strip `▁`, but it would strip the real spaces that the rewrite uses.
    if any(token["normalized"] and (token["lstrip"] or token["rstrip"]) for token in added):
        return None
    if not normalizers and not all(_is_unaffected_by_metaspace(token, prefix) for token in added):
        return None
    return Pieces(parts["model"]["vocab"], parts["model"]["merges"], added, prefix, model)


def _prefix_of(normalizers: list[Json], splitters: list[Json]) -> Prefix | None:
    if not normalizers:
        is_metaspace = len(splitters) == 1 and splitters[0].items() >= _METASPACE.items()
        return _METASPACE_PREFIXES[splitters[0]["prepend_scheme"]] if is_metaspace else None
    # Gemma splits at spaces, which has no effect, since its normalizer has replaced them all.
    if any(step.get("pattern") != _REPLACE["pattern"] or step["invert"] for step in splitters):
        return None
    if normalizers == [_PREPEND, _REPLACE]:
        return "part"
    return "never" if normalizers == [_REPLACE] else None


def _is_unaffected_by_metaspace(token: Json, prefix: Prefix) -> bool:
    """Whether an added token matches the same text if `Metaspace` does its work first."""
    if not token["normalized"]:
        return not token["content"].startswith(" ")
    return prefix != "bare part" and {" ", SPACE}.isdisjoint(token["content"])


def _read_model(definition: bytes) -> Pieces | None:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model, piece = ModelProto.FromString(definition), ModelProto.SentencePiece
    normalizer, trainer = model.normalizer_spec, model.trainer_spec
    rewrites_text = normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces
    leads_with_space = normalizer.escape_whitespaces and not trainer.treat_whitespace_as_suffix
    if rewrites_text or not leads_with_space or not trainer.byte_fallback:
        return None
    kinds = {each.piece: each.type for each in model.pieces}
    scores = {each.piece: each.score for each in model.pieces if each.type == piece.NORMAL}
    characters = {name for name in kinds if len(name) == 1}
    is_plain = piece.UNUSED not in kinds.values() and characters >= set("".join(scores))
    if not is_plain or (merges := _merges_by_score(scores)) is None:
        return None
    if any(kinds[name] not in (piece.NORMAL, piece.USER_DEFINED) for name in characters):
        return None
    vocabulary = {name: id_ for id_, name in enumerate(kinds)}
    # A piece that holds a real space matches nothing, as the text's spaces are `▁` by then.
    whole = [name for name, kind in kinds.items() if kind == piece.USER_DEFINED and " " not in name]
    added = [normalized_token(name, vocabulary[name]) for name in whole]
    prefix: Prefix = "text" if normalizer.add_dummy_prefix else "never"
    return Pieces(vocabulary, merges, added, prefix, models.BPE(vocabulary, merges))


def _merges_by_score(scores: dict[str, float]) -> list[tuple[str, str]] | None:
    """Turn SentencePiece's scores into a ranked list of merges, or None if that is not exact.

    `sentencepiece` joins the neighbours that make the best-scoring piece, and the leftmost in a
    tie. A list of merges has no ties, so pieces may tie only if they are runs of spaces that
    nothing else builds on. Merging the longest run first is then the same as starting at the left.
    """
    ranked = sorted((p for p in scores if len(p) > 1), key=lambda p: (-scores[p], -len(p)))
    tied = {p for pair in pairwise(ranked) if scores[pair[0]] == scores[pair[1]] for p in pair}
    with_runs = {piece for piece in ranked if SPACE * 2 in piece}
    if tied and (
        tied != with_runs or set("".join(tied)) != {SPACE} or len({*map(scores.get, tied)}) > 1
    ):
        return None
    halves = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
    return [(left, right) for left, right in halves if left in scores and right in scores]
