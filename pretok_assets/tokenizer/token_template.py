"""A source's `template` that writes special tokens, itself or through the filter `fim`.

While it is rendered, each token that it writes is one character that no field can hold: a lone
surrogate. So a token that a field spells is always told apart, and `fim` never cuts through one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import xxhash
from jinja2 import Template, nodes

from pretok_assets.errors import BadRecord
from pretok_assets.recipe.sandbox import Composed, joined, parsed, record_template
from pretok_assets.tokenizer.reference import JSON_FILE, Reference
from pretok_assets.tokenizer.turns import any_of, tags_among

_PARTS = ("prefix", "suffix", "middle")
_USUAL_SENTINELS = ("<fim_{}>", "<|fim_{}|>", "<fim-{}>")
_WRITING = ("join", "default", "d", "format", "indent")
"""The filters and methods whose arguments end up in the text."""
_FIRST_STAND_IN = 0xD800
_SURROGATE = re.compile("[\ud800-\udfff]")


def fim(
    text: str,
    rate: float,
    spm: float = 0,
    layout: str = "megatron",
    *,
    prefix: str,
    suffix: str,
    middle: str,
) -> str:
    """Cut a share of texts in three, and move the middle to the end. Only the text is hashed."""
    if not (0 <= rate <= 1 and 0 <= spm <= 1 and layout in ("megatron", "dolma")):
        raise ValueError("`fim` takes a rate and an `spm` from 0 to 1, and `megatron` or `dolma`")
    digest = xxhash.xxh3_128_digest((text + "").encode(errors="surrogatepass"))
    chosen, swapped, *cuts = (xxhash.xxh3_64_intdigest(digest, seed) for seed in range(4))
    if not text or chosen >= rate * 2**64:
        return text
    start, stop = sorted(cut % (len(text) + 1) for cut in cuts)
    before, inside, after = text[:start], text[start:stop], text[stop:]
    if swapped >= spm * 2**64:
        return prefix + before + suffix + after + middle + inside
    if layout == "dolma":
        return suffix + after + prefix + before + middle + inside
    return prefix + suffix + after + middle + before + inside


@dataclass(frozen=True)
class TokenTemplate:
    text: str
    written: tuple[str, ...]
    """The tokens that it writes."""
    sentinels: tuple[str, ...]
    """Those that `fim` puts before the prefix, the suffix and the middle, if it is used."""
    special: tuple[str, ...]
    """All of the tokenizer's special tokens."""

    @classmethod
    def of(cls, text: str, reference: Reference) -> Self | None:
        """`None` if the template writes no token. Raises `ValueError`."""
        tree = parsed(text)[1]
        sentinels = _sentinels(tree, reference.added) if record_template(text).has_fim else ()
        tags = tags_among(reference.added) if reference.file == JSON_FILE else ()
        tokens = any_of({*reference.special, *tags, *sentinels})
        for const in (
            c for each in tree.find_all(nodes.Assign) for c in each.find_all(nodes.Const)
        ):
            if found := tokens.search(str(const.value)):
                raise ValueError(
                    f"`set` leaves open whether {found[0]} is written or looked for. "
                    "Put it where it is used"
                )
        written = {t for node, key in _literals(tree) for t in tokens.findall(getattr(node, key))}
        if not (written := written | {*sentinels}):
            return None
        return cls(text, tuple(sorted(written)), sentinels, tuple(reference.special))

    def compose(self, fields: dict[str, Any], max_length: int) -> Composed:
        template, tokens = _compiled(self.text, self.written, self.sentinels, self.special)
        mended = _without_surrogates(fields)
        rendered = joined(template.generate(mended), max_length)
        spelled = {*tokens.findall(rendered)}
        if forged := spelled.difference(self.special):
            raise BadRecord(
                "special_token",
                f"spells {min(forged)}, which the tokenizer always makes that token.\n"
                "List it in `tokenize.add_tokens`, so that a field's own stays text.",
            )
        text, written_at, pieces = "", list[int](), _SURROGATE.split(rendered)
        for piece, stand_in in zip(pieces, _SURROGATE.findall(rendered), strict=False):
            token = self.written[ord(stand_in) - _FIRST_STAND_IN]
            text += piece + token
            written_at += len(text) - len(token), len(text)
        composed = Composed(
            text + pieces[-1], written_at=(written_at or [0, 0]) if spelled else None
        )
        if self.sentinels and any(_stand_in(self.written, t) in rendered for t in self.sentinels):
            original = joined(record_template(self.text).template.generate(mended), max_length)
            composed = composed._replace(original=None if original == composed.text else original)
        return composed._replace(is_repaired=mended != fields)


def _stand_in(written: tuple[str, ...], token: str) -> str:
    return chr(_FIRST_STAND_IN + written.index(token))


@lru_cache(maxsize=16)
def _compiled(
    text: str, written: tuple[str, ...], sentinels: tuple[str, ...], special: tuple[str, ...]
) -> tuple[Template, re.Pattern[str]]:
    """The template with stand-ins for its tokens, and a pattern for any token."""
    (sandbox, tree), tokens = parsed(text), any_of({*special, *written})
    for node, key in _literals(tree):
        setattr(node, key, tokens.sub(lambda t: _stand_in(written, t[0]), getattr(node, key)))
    named: Any = {part: _stand_in(written, t) for part, t in zip(_PARTS, sentinels, strict=False)}
    sandbox.filters["fim"] = partial(fim, **named)
    return sandbox.compiled(tree), tokens


def _literals(tree: nodes.Template) -> Iterator[tuple[nodes.Node, str]]:
    """The template's own texts, apart from those that it looks for in a field."""
    tests: list[nodes.Node] = [*tree.find_all((nodes.Compare, nodes.Test))]
    for use in tree.find_all(nodes.Filter):
        if use.name not in _WRITING:
            tests += use.args[:1] if use.name == "replace" else use.args
    for call in tree.find_all(nodes.Call):
        if type(call.node) is nodes.Getattr and call.node.attr not in _WRITING:
            tests += call.args[:1]
    sought = [*tests, *(const for test in tests for const in test.find_all(nodes.Const))]
    yield from ((node, "data") for node in tree.find_all(nodes.TemplateData))
    for node in tree.find_all(nodes.Const):
        if type(node.value) is str and not any(node is each for each in sought):
            yield node, "value"


def _sentinels(tree: nodes.Template, added: list[str]) -> tuple[str, ...]:
    """Find the three tokens, and try each use of `fim` whose arguments are constants."""
    given: dict[str, Any] = {}
    uses: Any = [each for each in tree.find_all(nodes.Filter) if each.name == "fim"]
    if any(each.node is use for each in tree.find_all(nodes.Filter) for use in uses):
        raise ValueError("`fim` must be the last filter, so that the parts stay as they were cut")
    for use in uses:
        for key, value in ((each.key, each.value) for each in use.kwargs if each.key in _PARTS):
            if type(value) is not nodes.Const or given.setdefault(key, value.value) != value.value:
                raise ValueError(f"`fim` takes one `{key}` in a template, written in quotes")
        try:
            with suppress(nodes.Impossible):
                named: Any = {each.key: each.value.as_const() for each in use.kwargs}
                fim(
                    "", *(each.as_const() for each in use.args), **dict.fromkeys(_PARTS, "") | named
                )
        except TypeError as error:
            raise ValueError(f"`fim` has wrong arguments: {error}") from None
    for form in _USUAL_SENTINELS:
        tokens = tuple(given.get(part, form.format(part)) for part in _PARTS)
        if len({*tokens} & {*added}) == len(_PARTS):
            return tokens
    wanted = ", ".join(str(given.get(part, f"<fim_{part}>")) for part in _PARTS)
    raise ValueError(
        f"`fim` needs three tokens that the tokenizer lacks: {wanted}.\nList them in "
        "`tokenize.add_tokens`, or name its own as the arguments `prefix`, `suffix` and `middle`"
    )


def _without_surrogates(value: Any) -> Any:
    if type(value) is str:
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if type(value) is dict:
        return {_without_surrogates(k): _without_surrogates(v) for k, v in value.items()}
    return list(map(_without_surrogates, value)) if type(value) is list else value
