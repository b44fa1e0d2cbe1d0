"""Check that each document has the right ids, and that the lengths are plausible."""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checks import tokenizer_fit
from pretok_assets.checks.draws import draw_documents_again
from pretok_assets.checks.encoding import encode_documents_again, spell_tokens
from pretok_assets.checks.marks import IS_CHAT, chats_of, without_marks
from pretok_assets.checks.notes import measured_before
from pretok_assets.checks.sampled_subset import RATES, rates_of
from pretok_assets.checks.summaries import length_quantiles
from pretok_assets.engine.check import SURPRISE_LIMIT, Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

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
    yield from _setting_checks(recipe)
    yield from _length_warnings(recipe)
    yield from tokenizer_fit.checks(recipe)


# With `dedup`, one draw decides for all documents with the same text, so the test counts texts.
_COPIES = f"""
    WITH counted AS (
        SELECT shard, source, rate, key >> 63 = 1 AS is_test, copy, count(*) AS documents,
               if($dedup, count(DISTINCT text_hash) FILTER ($dedup AND rate % 1 > 0 AND rate > 1),
                  count(*)) AS texts
        FROM _documents JOIN {RATES} USING (source) GROUP BY ALL),
    asked AS (
        SELECT shard, source, is_test, documents AS originals, texts AS original_texts,
               unnest(range(101)) AS copy, if(is_test, 1, greatest(rate, 1)) AS passes
        FROM counted WHERE copy = 0)
    SELECT shard, source, copy + 1 AS pass, coalesce(originals, 0) AS documents,
           coalesce(counted.documents, 0) AS copies,
           coalesce(originals * least(1, greatest(0, passes - copy)), 0) AS expected, CASE
        WHEN passes >= copy + 1 THEN if(copies = originals, 0, 999)
        WHEN passes > copy
            THEN surprise(original_texts, coalesce(texts, 0) / original_texts, passes - copy)
        ELSE 999 END AS figure
    FROM asked FULL JOIN counted USING (shard, source, is_test, copy)
    WHERE passes > copy OR copies > 0"""


def _setting_checks(recipe: Recipe) -> Iterator[Check]:
    tokenize, sample = recipe.tokenize, recipe.sample
    held_out = recipe.split.test_fraction if recipe.split.by == "document" else 0.0
    yield Check(
        name="marks_as_named",
        description="EOS and BOS are the tokens that `tokenize.eos` and `tokenize.bos` name.",
        wording=Wording(
            unit="token",
            found="The token that was used is not the one that `tokenize.{role}` asks for",
            passed="The EOS and BOS are the tokens that `tokenize.eos` and `tokenize.bos` ask for",
        ),
        scope="all",
        values={"named": {"eos": tokenize.eos, "bos": tokenize.bos}},
        evidence=spell_tokens,
        query="FROM evidence",
    )
    yield Check(
        name="document_sizes",
        description="No document is shorter than `tokenize.min_tokens` or larger than "
        "`sample.max_document_mb`.",
        wording=Wording(
            unit="document",
            found="The build kept {some} outside `tokenize.min_tokens` and "
            "`sample.max_document_mb`",
            passed="The size is within `tokenize.min_tokens` and `sample.max_document_mb` for "
            "{all}",
        ),
        values={"min_tokens": tokenize.min_tokens, "max_mb": sample.max_document_mb},
        query=f"""
            SELECT {_DOCUMENT}, CASE
                WHEN tokens < $min_tokens THEN 'has only ' || tokens || ' tokens'
                WHEN bytes > $max_mb * 1e6 THEN 'has ' || bytes || ' bytes'
            END AS fault FROM _documents""",
    )
    yield Check(
        name="copies_per_document",
        description="Each document has as many copies as `repeat` and `sample.fraction` ask for, "
        "give or take chance. A test document has only one.",
        wording=Wording(
            unit="measurement",
            scale="chance",
            found="{source}, shard {shard}: pass {pass} over the source repeats {copies} of its "
            "{documents:document} where {expected} would be expected, {limit}",
            passed="Every document has exactly as many copies as `repeat` asks for",
        ),
        at_most=SURPRISE_LIMIT,
        values=rates_of(recipe) | {"dedup": sample.dedup},
        query=_COPIES,
    )
    yield Check(
        name="document_draws",
        description="For a sample of documents, `seed` gives the same decisions again: whether "
        "each is kept, whether it is held out, and where it goes in the shuffle.",
        wording=Wording(
            unit="document",
            found="Sampling, splitting or ordering did not follow the seed for {some} sampled",
            passed="Sampling, splitting and ordering followed the seed for {all} sampled",
        ),
        values={"seed": recipe.seed, "dedup": sample.dedup, "test_fraction": held_out}
        | {"test_seed": recipe.seed if recipe.split.seed is None else recipe.split.seed}
        | rates_of(recipe),
        evidence=draw_documents_again,
        query=f"SELECT {_DOCUMENT}, fault FROM evidence",
    )


_EACH_LENGTH = Summary(
    "each_length",
    divides="documents",
    query="SELECT shard, source, tokens, count(*) AS n FROM _documents WHERE copy = 0 GROUP BY ALL",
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
