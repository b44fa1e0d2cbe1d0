"""Warn when the tokenizer does not suit the text, or would be loaded differently later."""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checking.marks import IS_CHAT, chats_of
from pretok_assets.checking.notes import measured_before
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe
from pretok_assets.tokenizer.resolve import Vocabulary

_warning = partial(Check, blocking=False, scope="all")


def _without_settings(vocabulary: Vocabulary) -> str | None:
    is_bare = vocabulary.auto_disagreement is None
    return "the tokenizer has no settings for AutoTokenizer to load it by" if is_bare else None


_SPECIAL_ADVICE = {
    "token": "A model may take it for a boundary. Set `tokenize.special_tokens_in_text: text` to "
    "encode such strings as ordinary text, or raise `checks.max_special_share`.",
    "text": "The recipe's EOS or BOS may be a token that ordinary text has too. Choose a special "
    "token for it, or raise `checks.max_special_share`.",
}


def checks(recipe: Recipe) -> Iterator[Check]:
    limits, note = recipe.checks, measured_before(recipe)
    marks = "(($eos IS NOT NULL)::INT + ($bos IS NOT NULL)::INT)"
    sums = Summary(
        "document_sums",
        divides="documents",
        values=chats_of(recipe),
        query=f"""
            SELECT source, count(*) AS n, sum(bytes)::BIGINT AS bytes,
                   sum(tokens)::BIGINT AS tokens, sum(tokens - {marks})::BIGINT AS of_text,
                   sum(unknown_ids)::BIGINT AS unknown_ids,
                   count(*) FILTER (inside) AS with_special,
                   first(file || ', line ' || line) FILTER (inside) AS first_special
            FROM (
                SELECT *, special_ids > {marks} AND NOT {IS_CHAT}
                    AND NOT list_contains($token_templates::VARCHAR[], source) AS inside
                FROM _documents)
            GROUP BY source""",
    )
    yield _warning(
        name="bytes_per_token",
        description="Each source has between `checks.min_bytes_per_token` and "
        "`checks.max_bytes_per_token` bytes of text for each token.",
        wording=Wording(
            unit="source",
            found="{source}: a token stands for {figure:byte} of text on average, {limit}",
            advice="The text may be very repetitive, or the tokenizer may drop part of it: read "
            "some rows with `pretok trace`. If they are right, raise "
            "`checks.max_bytes_per_token`.",
            advice_if_low="The tokenizer may not suit this language, or the source's `encoding` "
            "may be wrong: read some rows with `pretok trace`. If they are right, lower "
            "`checks.min_bytes_per_token`.",
            note=note,
        ),
        at_least=limits.min_bytes_per_token,
        at_most=limits.max_bytes_per_token,
        summaries=(sums,),
        query="""
            SELECT source, sum(bytes) / greatest(sum(of_text), 1) AS figure
            FROM _document_sums GROUP BY source""",
    )
    yield _warning(
        name="unknown_tokens",
        description="Few tokens are the tokenizer's unknown token (`checks.max_unknown_share`).",
        wording=Wording(
            unit="source",
            scale="share",
            found="{source}: the unknown token makes up {unknown} of {total:token} ({figure:%}), "
            "{limit}",
            passed="The unknown token occurs in no source",
            advice="The text behind those tokens is lost. Choose a tokenizer that covers it, or "
            "raise `checks.max_unknown_share`.",
            note=note,
        ),
        at_most=limits.max_unknown_share,
        summaries=(sums,),
        query="""
            SELECT source, sum(unknown_ids) AS unknown, sum(tokens) AS total,
                   unknown / total AS figure
            FROM _document_sums GROUP BY source""",
    )
    yield _warning(
        name="special_ids_in_text",
        description="Few documents have a special token, such as EOS, inside their text "
        "(`checks.max_special_share`). A source whose template writes some is not examined.",
        wording=Wording(
            unit="source",
            scale="share",
            found="{source}: there is a special token inside the text of {documents} of "
            "{total:document} ({figure:%}), {limit}",
            passed="No document has a special token inside its text",
            advice=_SPECIAL_ADVICE[recipe.tokenize.special_tokens_in_text],
            note=note,
        ),
        at_most=limits.max_special_share,
        summaries=(sums,),
        query="""
            SELECT source, sum(with_special) AS documents, sum(n) AS total,
                   any_value(first_special) AS first, documents / total AS figure
            FROM _document_sums GROUP BY source""",
    )
    yield _warning(
        name="auto_tokenizer_agrees",
        description="`AutoTokenizer` gives the same ids as the dataset's tokenizer for a set of "
        "awkward test texts.",
        wording=Wording(
            unit="tokenizer",
            scale="share",
            found="`AutoTokenizer` and the dataset's tokenizer give different ids for {differing} "
            "of {texts:test text}. For {text:code}, `AutoTokenizer` gives {auto_ids} and the "
            "dataset has {own_ids}",
            passed="`AutoTokenizer` gives the same ids as the dataset's tokenizer for every test "
            "text",
            advice="When you run the model, load the tokenizer from the dataset folder, and not "
            "by its name.",
        ),
        at_most=0,
        unless=_without_settings,
        query="SELECT *, differing / texts AS figure FROM (SELECT unnest($auto_disagreement))",
    )
