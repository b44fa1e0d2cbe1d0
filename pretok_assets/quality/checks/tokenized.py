"""Are the ids right, and does the tokenizer suit the text?"""

from collections.abc import Iterator
from functools import partial

from pretok_assets.quality.check import Check
from pretok_assets.quality.evidence import encode_documents_again
from pretok_assets.recipe import Checks, Recipe

_check = partial(Check, asset="tokenized")
_warning = partial(_check, blocking=False, scope="all")
_DOCUMENT = "shard, source, file, line, id"
_MIN_DOCUMENTS_TO_COMPARE = 100


def checks(recipe: Recipe) -> Iterator[Check]:
    yield _check(
        name="eos_per_document",
        description="Each document ends with one EOS, and starts with one BOS if asked, apart "
        "from any that its own text encoded to.",
        query=f"""
            SELECT {_DOCUMENT}, CASE
                WHEN last_id <> $eos THEN 'does not end with EOS'
                WHEN first_id <> $bos THEN 'does not start with BOS'
                WHEN $eos IS NOT NULL AND eos_ids <> eos_in_text + if($bos = $eos, 2, 1)
                    THEN 'holds ' || eos_ids || ' EOS'
                WHEN $bos IS NOT NULL AND bos_ids <> bos_in_text + if($bos = $eos, 2, 1)
                    THEN 'holds ' || bos_ids || ' BOS'
            END AS fault FROM _documents""",
    )
    yield _check(
        name="ids_in_vocabulary",
        description="Every id is one that the tokenizer has.",
        query=f"""
            SELECT {_DOCUMENT}, CASE WHEN max_id >= $vocabulary THEN 'holds id ' || max_id END
                AS fault FROM _documents""",
    )
    yield _check(
        name="matches_reference",
        description="A seeded sample of documents encodes the same on the reference engine.",
        evidence=encode_documents_again,
        query=f"""
            SELECT {_DOCUMENT}, CASE WHEN stored IS DISTINCT FROM fresh
                THEN 'differs from what the reference engine gives' END AS fault FROM evidence""",
    )
    yield from _length_warnings(recipe.checks)
    yield from _fit_warnings(recipe.checks)


_EACH_LENGTH = """
    WITH each_length AS MATERIALIZED (
        SELECT shard, source, tokens, count(*) AS n FROM _documents WHERE copy = 0 GROUP BY ALL)"""


def _lengths(keys: str) -> str:
    """Exact quantiles from `each_length`, so memory does not grow with the corpus."""
    quantiles = ", ".join(
        f"min(tokens) FILTER (reached >= {share}) AS {name}"
        for name, share in (("p1", 0.01), ("p25", 0.25), ("median", 0.5), ("p75", 0.75))
    )
    return f"""
        WITH counted AS (SELECT {keys}, tokens, sum(n) AS n FROM each_length GROUP BY ALL),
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
        query=f"{_EACH_LENGTH} SELECT *, median AS figure FROM ({_lengths('source')})",
    )
    yield _warning(
        name="length_outlier_shards",
        description="No shard's median length is far from its source's "
        "(`checks.max_shard_median_ratio`).",
        at_most=limits.max_shard_median_ratio,
        query=f"""{_EACH_LENGTH}
            SELECT part.*, if(part.documents < {_MIN_DOCUMENTS_TO_COMPARE}, 1,
                greatest(part.median / whole.median, whole.median / part.median)) AS figure
            FROM ({_lengths("shard, source")}) part
            JOIN ({_lengths("source")}) whole USING (source)""",
    )


def _fit_warnings(limits: Checks) -> Iterator[Check]:
    marks = "(($eos IS NOT NULL)::INT + ($bos IS NOT NULL)::INT)"
    yield _warning(
        name="bytes_per_token",
        description="Each source's bytes per token are within `checks.min_bytes_per_token` and "
        "`checks.max_bytes_per_token`.",
        at_least=limits.min_bytes_per_token,
        at_most=limits.max_bytes_per_token,
        query=f"""
            SELECT source, sum(bytes) / greatest(sum(tokens - {marks}), 1) AS figure
            FROM _documents GROUP BY source""",
    )
    yield _warning(
        name="unknown_tokens",
        description="Few tokens are the unknown token (`checks.max_unknown_share`).",
        at_most=limits.max_unknown_share,
        query="""
            SELECT source, sum(unknown_ids) AS unknown, sum(unknown_ids) / sum(tokens) AS figure
            FROM _documents GROUP BY source""",
    )
    yield _warning(
        name="special_ids_in_text",
        description="Few documents have a special id inside their text "
        "(`checks.max_special_share`).",
        at_most=limits.max_special_share,
        query=f"""
            SELECT source, count(*) FILTER (inside) AS documents,
                   first(file || ', line ' || line) FILTER (inside) AS first,
                   avg(inside::INT) AS figure
            FROM (SELECT *, special_ids > {marks} AS inside FROM _documents) GROUP BY source""",
    )
    yield _warning(
        name="auto_tokenizer_agrees",
        description="`AutoTokenizer` encodes a probe of texts as `tokenizer.json` does. If not, "
        "load the tokenizer from the dataset folder when you run the model.",
        at_most=0,
        query="SELECT $auto_disagreement::DOUBLE AS figure WHERE figure IS NOT NULL",
    )
