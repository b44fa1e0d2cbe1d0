"""The summaries of the published files that the checks of several modules read."""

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
