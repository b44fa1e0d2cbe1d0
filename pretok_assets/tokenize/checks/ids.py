"""Check that each document has the right ids, and that the lengths are plausible."""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checking.encoding import encode_documents_again
from pretok_assets.checking.marks import IS_CHAT, chats_of, without_marks
from pretok_assets.checking.notes import measured_before
from pretok_assets.checking.summaries import length_quantiles
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe
from pretok_assets.tokenize.checks import fim, tokenizer_fit

_warning = partial(Check, blocking=False, scope="all")
_DOCUMENT = "shard, source, file, line, id"
_MIN_DOCUMENTS_TO_COMPARE = 100


def checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="eos_per_document",
        description="Each document ends with one EOS, and starts with one BOS if the recipe has "
        "one. Any other EOS or BOS comes from the document's own text.",
        wording=Wording(
            unit="document",
            found="An EOS or BOS is missing or out of place in {some}",
            passed="The EOS and BOS tokens are as the recipe asks in {all}",
        ),
        unless=without_marks,
        values=chats_of(recipe),
        query=f"""
            SELECT {_DOCUMENT}, CASE
                WHEN last_id <> $eos AND (NOT is_chat OR eos_ids = 0 AND $chat_eos = $eos)
                    THEN 'does not end with EOS'
                WHEN first_id <> $bos THEN 'does not start with BOS'
                WHEN $eos IS NOT NULL AND eos_ids <> eos_in_text + if($bos = $eos, 1, 0) + added
                    THEN 'holds ' || eos_ids || ' EOS'
                WHEN $bos IS NOT NULL AND bos_ids <> bos_in_text + if($bos = $eos, added, 0) + 1
                    THEN 'holds ' || bos_ids || ' BOS'
            END AS fault
            FROM (SELECT *, {IS_CHAT} AS is_chat, if(is_chat, 0, 1) AS added FROM _documents)""",
    )
    yield Check(
        name="ids_in_vocabulary",
        description="Every token id is in the tokenizer's vocabulary.",
        wording=Wording(
            unit="document",
            found="There is a token id outside the vocabulary in {some}",
            passed="Every token id is in the vocabulary, in {all}",
        ),
        query=f"""
            SELECT {_DOCUMENT}, CASE WHEN max_id >= $vocabulary THEN 'holds id ' || max_id END
                AS fault FROM _documents""",
    )
    yield Check(
        name="matches_reference",
        description="A sample of documents gets the same ids from the tokenizer's own library, "
        "`tokenizers` or `sentencepiece`. Of a large document, a few stretches are compared.",
        wording=Wording(
            unit="document",
            found="The tokenizer's own library gives other ids for {some} sampled",
            passed="The tokenizer's own library gives the same ids for {all} sampled",
        ),
        evidence=encode_documents_again,
        values={"special_tokens_in_text": recipe.tokenize.special_tokens_in_text},
        query=f"""
            SELECT {_DOCUMENT}, CASE WHEN differs
                THEN 'differs from what the reference engine gives' END AS fault FROM evidence""",
    )
    yield from fim.checks(recipe)
    yield from _length_warnings(recipe)
    yield from tokenizer_fit.checks(recipe)


_EACH_LENGTH = Summary(
    "each_length",
    divides="documents",
    query="SELECT shard, source, tokens, count(*) AS n FROM _documents GROUP BY ALL",
)


def _length_warnings(recipe: Recipe) -> Iterator[Check]:
    limits, note = recipe.checks, measured_before(recipe)
    yield _warning(
        name="length_distribution",
        description="Each source's median document length, in tokens, is between "
        "`checks.min_median_tokens` and `checks.max_median_tokens`.",
        wording=Wording(
            unit="source",
            found="{source}: the median document has {median:token}, {limit}",
            advice="If a file holds many documents, set `separator`. If the documents really are "
            "that long, raise `checks.max_median_tokens`.",
            advice_if_low="See whether `text_field` names the text, and not a title or a label. "
            "If the documents really are that short, lower `checks.min_median_tokens`.",
            note=note,
        ),
        at_least=limits.min_median_tokens,
        at_most=limits.max_median_tokens,
        summaries=(_EACH_LENGTH,),
        query=f"SELECT *, median AS figure FROM ({length_quantiles('source')})",
    )
    yield _warning(
        name="length_outlier_shards",
        description="In each shard, a source's median document length is close to that source's "
        "overall median (`checks.max_shard_median_ratio`).",
        wording=Wording(
            unit="measurement",
            found="{source}, shard {shard}: the median document has {median:token} against "
            "{source_median} in the whole source, a factor of {figure}, {limit}",
            advice="Some files may hold another kind of text: look at that shard in the view "
            "`documents`. If they belong there, raise `checks.max_shard_median_ratio`.",
            excuse=f"It is let through because the shard has under {_MIN_DOCUMENTS_TO_COMPARE} "
            "of the source's documents, too few to compare.",
            note=note,
        ),
        at_most=limits.max_shard_median_ratio,
        summaries=(_EACH_LENGTH,),
        query=f"""
            SELECT part.*, whole.median AS source_median,
                   greatest(part.median / whole.median, whole.median / part.median) AS figure,
                   part.documents < {_MIN_DOCUMENTS_TO_COMPARE} AS excused
            FROM ({length_quantiles("shard, source")}) part
            JOIN ({length_quantiles("source")}) whole USING (source)""",
    )
