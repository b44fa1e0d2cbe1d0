"""The summaries and queries that several modules share."""

from pretok_assets.engine.check import Summary

SPANS_BY_TEXT = Summary(
    "spans_by_text",
    is_by_text=True,
    divides="provenance",
    query="""
        SELECT shard, split, idx, source, file, line, ordinal, id, text_hash, copy, length,
               "offset" AS document_offset
        FROM (SELECT shard, split, idx, unnest(spans, recursive := true) FROM _provenance)""",
)
TRACED = Summary(
    "traced",
    divides="provenance",
    query="""
        SELECT split, source, sum(length)::BIGINT AS tokens, max(copy) AS copy,
               count(*) FILTER (document_offset = 0) AS documents
        FROM _spans GROUP BY ALL""",
)
SAMPLED = "sum(CASE item WHEN 'sampled' THEN amount WHEN 'reserved' THEN -amount ELSE 0 END)"
"""Sums the ledger's documents to those that the sample itself kept."""


def length_quantiles(keys: str) -> str:
    """Exact quantiles of the lengths. They come from a count for each length, `_each_length`, so
    memory does not grow with the corpus."""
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


def dropped_share(reason: str) -> str:
    """The share of each source's documents that `mixed` left out for this reason."""
    return f"""
        SELECT source, sum(if(item = '{reason}', amount, 0)) AS documents,
               {SAMPLED} AS sampled, documents / sampled AS figure
        FROM _ledger WHERE quantity = 'documents' GROUP BY source HAVING sampled > 0"""
