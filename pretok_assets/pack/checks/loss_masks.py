"""Check the published loss masks: all against the provenance, and a sample against its text.

The masks were made from the tokens' lengths and the template's delimiters. The sample uses neither.
It takes the offsets of the tokenizer's own library, and looks for the words of each message.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa

from pretok_assets.checking.database import Database
from pretok_assets.checking.encoding import compared
from pretok_assets.engine.check import Check
from pretok_assets.engine.wording import Wording
from pretok_assets.pack.checks.sampled_rows import SAMPLED, read_sample, sampled_spans
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources
from pretok_assets.tokenizer.reference import JsonReference


def checks(recipe: Recipe) -> Iterator[Check]:
    if not (sources := masked_sources(recipe)):
        return
    yield Check(
        name="loss_masks",
        description="Each conversation with `loss: assistant` is whole in one row and has tokens "
        "under loss. No token of another source is masked.",
        wording=Wording(
            unit="document part",
            found="A conversation is cut or has no loss, or other text is masked, in {some}",
            passed="Each masked conversation is whole and has tokens under loss, and nothing else "
            "is masked, in {all}",
        ),
        values={"sources": sources},
        query="""
            SELECT shard, split, idx, s.source, s.line, CASE
                WHEN NOT list_contains($sources, s.source) THEN if(list_bool_or(
                    [m[1] < stop AND m[2] > s.start FOR m IN masked]), 'is masked', NULL)
                WHEN s.length < s.document_tokens THEN 'is cut'
                WHEN list_bool_or([m[1] <= s.start AND m[2] >= stop FOR m IN masked])
                    THEN 'has no token under loss'
            END AS fault
            FROM (SELECT *, s.start + s.length AS stop FROM (
                SELECT f.shard, split, idx, masked, unnest(spans) AS s
                FROM _facts f JOIN _provenance USING (split, idx)))""",
    )
    yield Check(
        name="masks_match_messages",
        description="In a sample of conversations, the tokens under loss are those of the replies, "
        "by the offsets of the tokenizer's own library and by the words of each message.",
        wording=Wording(
            unit="conversation",
            found="The tokens under loss are not those of the replies in {some} sampled",
            passed="The tokens under loss are those of the replies in {all} sampled",
        ),
        scope="all",
        needs_store=True,
        values={"sources": sources},
        evidence=_compare_masks,
        summaries=sampled_spans(recipe),
        query="""
            SELECT shard, split, idx, source, line, CASE WHEN differs
                THEN 'has another mask than its messages give' END AS fault FROM evidence""",
    )


def _compare_masks(database: Database, sources: list[str]) -> pa.Table:
    reference, sample = database.context.reference(splits_special=False), []
    assert isinstance(reference, JsonReference)
    for span, texts, (ids, labels) in read_sample(database, sources, "input_ids", "labels"):
        if not span["block"]:  # `matches_source_text` reports that
            continue
        record, has_loss = texts.record(span), [label >= 0 for label in labels]
        agrees = _has_offsets(reference, record, ids, has_loss)
        agrees = agrees and _has_words(reference, record, ids, has_loss)
        sample.append(span | {"differs": not agrees})
    return compared(sample, SAMPLED)


def _has_offsets(
    reference: JsonReference, record: dict[str, Any], ids: list[int], has_loss: list[bool]
) -> bool:
    text, found = record["text"], reference.tokenizer.encode(record["text"], None, False, False)
    data = text.encode() + b" "  # the last byte stands for an EOS that was added
    edges = [len(data[:offset].decode()) for offset in record["loss_at"]]
    replies = list(zip(edges[::2], edges[1::2], strict=True))
    offsets = [(0, 0)] * (ids[0] != found.ids[0]) + [*found.offsets, (len(text), len(text) + 1)]
    return all(
        is_trained == any(start < j and stop > i for i, j in replies)
        # The library may trim a token's offsets of its spaces.
        or (start == stop != 0 or (start in edges and text[start - 1 : start] == " "))
        for is_trained, (start, stop) in zip(has_loss, offsets, strict=False)
    )


def _has_words(
    reference: JsonReference, record: dict[str, Any], ids: list[int], has_loss: list[bool]
) -> bool:
    """Words that are nowhere in the decoded text were changed by the template or the tokenizer."""
    whole, sides = reference.decode(ids), {"+": "", "-": ""}
    for is_trained, run in groupby(zip(has_loss, ids, strict=True), lambda pair: pair[0]):
        sides["+" if is_trained else "-"] += reference.decode([id_ for _, id_ in run]) + "\n"
    excerpts = (record["excerpts"] or "").splitlines()
    return all(line[1:] in sides[line[0]] or line[1:] not in whole for line in excerpts)
