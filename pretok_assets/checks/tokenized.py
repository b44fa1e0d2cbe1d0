"""Are the ids right, and does the tokenizer suit the text?"""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checks.draws import draw_documents_again
from pretok_assets.checks.encoding import encode_documents_again, spell_tokens
from pretok_assets.checks.sampled_subset import RATES, rates_of
from pretok_assets.engine.check import SURPRISE_LIMIT, Check, Summary
from pretok_assets.recipe import Checks, Recipe
from pretok_assets.tokenizer.resolve import Vocabulary

_warning = partial(Check, blocking=False, scope="all")
_DOCUMENT = "shard, source, file, line, id"
_MIN_DOCUMENTS_TO_COMPARE = 100
IS_CHAT = "list_contains($chats::VARCHAR[], source)"
"""A conversation's last EOS counts among those of its text, and a line end may follow it."""


def chats_of(recipe: Recipe) -> dict[str, list[str]]:
    return {"chats": [source.name for source in recipe.sources if source.chat]}


def without_marks(vocabulary: Vocabulary) -> str | None:
    has_marks = vocabulary.eos_id is not None or vocabulary.bos_id is not None
    return None if has_marks else "documents get neither an EOS nor a BOS"


def _without_settings(vocabulary: Vocabulary) -> str | None:
    is_bare = vocabulary.auto_disagreement is None
    return "the tokenizer has no settings for AutoTokenizer to load it by" if is_bare else None


def _without_eos(vocabulary: Vocabulary) -> str | None:
    return "documents get no EOS" if vocabulary.eos_id is None else None


def checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="eos_per_document",
        description="Each document ends with one EOS, and starts with one BOS if asked, apart "
        "from any that its own text encoded to.",
        unless=without_marks,
        values=chats_of(recipe),
        query=f"""
            SELECT {_DOCUMENT}, CASE
                WHEN last_id <> $eos AND (NOT is_chat OR eos_ids = 0) THEN 'does not end with EOS'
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
        description="Every id is one that the tokenizer has.",
        query=f"""
            SELECT {_DOCUMENT}, CASE WHEN max_id >= $vocabulary THEN 'holds id ' || max_id END
                AS fault FROM _documents""",
    )
    yield Check(
        name="matches_reference",
        description="A seeded sample of documents encodes the same on the reference engine. "
        "Of a large document, a few stretches are compared.",
        evidence=encode_documents_again,
        values={"special_tokens_in_text": recipe.tokenize.special_tokens_in_text},
        query=f"""
            SELECT {_DOCUMENT}, CASE WHEN differs
                THEN 'differs from what the reference engine gives' END AS fault FROM evidence""",
    )
    yield from _setting_checks(recipe)
    yield from _length_warnings(recipe.checks)
    yield from _fit_warnings(recipe)


# With `dedup` one draw decides for every document with the same text, so texts are counted.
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
    SELECT shard, source, copy, originals, coalesce(documents, 0) AS copies, CASE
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
        scope="all",
        values={"named": {"eos": tokenize.eos, "bos": tokenize.bos}},
        evidence=spell_tokens,
        query="FROM evidence",
    )
    yield Check(
        name="document_sizes",
        description="No document is under `tokenize.min_tokens` or over `sample.max_document_mb`.",
        values={"min_tokens": tokenize.min_tokens, "max_mb": sample.max_document_mb},
        query=f"""
            SELECT {_DOCUMENT}, CASE
                WHEN tokens < $min_tokens THEN 'has only ' || tokens || ' tokens'
                WHEN bytes > $max_mb * 1e6 THEN 'has ' || bytes || ' bytes'
            END AS fault FROM _documents""",
    )
    yield Check(
        name="copies_per_document",
        description="Each document has the copies that `repeat` and `fraction` ask for, and a test "
        "document only one. The figure is how unlikely their number is, in powers of ten.",
        at_most=SURPRISE_LIMIT,
        values=rates_of(recipe) | {"dedup": sample.dedup},
        query=_COPIES,
    )
    yield Check(
        name="document_draws",
        description="A sample of documents was kept, held out and ordered as `seed` decides.",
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


def _lengths(keys: str) -> str:
    """Exact quantiles from `_each_length`, so memory does not grow with the corpus."""
    quantiles = ", ".join(
        f"min(tokens) FILTER (reached >= {share}) AS {name}"
        for name, share in (("p1", 0.01), ("p25", 0.25), ("median", 0.5), ("p75", 0.75))
    )
    return f"""
        WITH counted AS (SELECT {keys}, tokens, sum(n) AS n FROM _each_length GROUP BY ALL),
        ranked AS (
            SELECT *, sum(n) OVER (PARTITION BY {keys} ORDER BY tokens)
                / sum(n) OVER (PARTITION BY {keys}) AS reached FROM counted),
        binned AS (
            SELECT {keys}, floor(log2(tokens))::INT AS power, sum(n) AS n FROM counted GROUP BY ALL)
        FROM (
            SELECT {keys}, sum(n) AS documents, min(tokens) AS shortest, {quantiles},
                   min(tokens) FILTER (reached >= 0.99) AS p99, max(tokens) AS longest
            FROM ranked GROUP BY ALL)
        JOIN (
            SELECT {keys}, list([power, n] ORDER BY power) AS histogram FROM binned GROUP BY ALL)
        USING ({keys})"""


def _length_warnings(limits: Checks) -> Iterator[Check]:
    yield _warning(
        name="length_distribution",
        description="Each source's median document length, in tokens, is within "
        "`checks.min_median_tokens` and `checks.max_median_tokens`.",
        at_least=limits.min_median_tokens,
        at_most=limits.max_median_tokens,
        summaries=(_EACH_LENGTH,),
        query=f"SELECT *, median AS figure FROM ({_lengths('source')})",
    )
    yield _warning(
        name="length_outlier_shards",
        description="No shard's median length is far from its source's "
        "(`checks.max_shard_median_ratio`).",
        at_most=limits.max_shard_median_ratio,
        summaries=(_EACH_LENGTH,),
        query=f"""
            SELECT part.*, if(part.documents < {_MIN_DOCUMENTS_TO_COMPARE}, 1,
                greatest(part.median / whole.median, whole.median / part.median)) AS figure
            FROM ({_lengths("shard, source")}) part
            JOIN ({_lengths("source")}) whole USING (source)""",
    )


def _fit_warnings(recipe: Recipe) -> Iterator[Check]:
    limits = recipe.checks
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
            FROM (SELECT *, special_ids > {marks} AND NOT {IS_CHAT} AS inside FROM _documents)
            GROUP BY source""",
    )
    yield _warning(
        name="bytes_per_token",
        description="Each source's bytes per token are within `checks.min_bytes_per_token` and "
        "`checks.max_bytes_per_token`.",
        at_least=limits.min_bytes_per_token,
        at_most=limits.max_bytes_per_token,
        summaries=(sums,),
        query="""
            SELECT source, sum(bytes) / greatest(sum(of_text), 1) AS figure
            FROM _document_sums GROUP BY source""",
    )
    yield _warning(
        name="unknown_tokens",
        description="Few tokens are the unknown token (`checks.max_unknown_share`).",
        at_most=limits.max_unknown_share,
        summaries=(sums,),
        query="""
            SELECT source, sum(unknown_ids) AS unknown, sum(unknown_ids) / sum(tokens) AS figure
            FROM _document_sums GROUP BY source""",
    )
    yield _warning(
        name="special_ids_in_text",
        description="Few documents have a special id inside their text "
        "(`checks.max_special_share`).",
        at_most=limits.max_special_share,
        summaries=(sums,),
        query="""
            SELECT source, sum(with_special) AS documents, any_value(first_special) AS first,
                   documents / sum(n) AS figure
            FROM _document_sums GROUP BY source""",
    )
    yield _warning(
        name="auto_tokenizer_agrees",
        description="`AutoTokenizer` encodes a probe of texts as the reference does. If not, "
        "load the tokenizer from the dataset folder when you run the model.",
        at_most=0,
        unless=_without_settings,
        query="SELECT $auto_disagreement::DOUBLE AS figure",
    )
    yield _warning(
        name="eos_ends_documents",
        description="The EOS that the tokenizer gives is meant to end documents, not chat turns.",
        tells_faults=True,
        unless=_without_eos,
        query="SELECT $eos_warning::VARCHAR AS fault",
    )
