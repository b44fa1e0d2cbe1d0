"""Compare a seeded sample of the published rows with their source text, encoded afresh.

A large document is encoded only at its start, so a random row from it can seldom be compared. The
sample therefore also takes the spans nearest to the starts of the longest documents. With a mix, it
also takes each span in which a phase continues a document that the phase before it cut. With
loss masks it takes some conversations, however few rows have one.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

import pyarrow as pa

from pretok_assets.checking import encoding
from pretok_assets.checking.database import Database
from pretok_assets.checking.encoding import MAX_DOCUMENTS, WHERE, SourceTexts, compared
from pretok_assets.engine.check import Row, Summary
from pretok_assets.recipe.model import Recipe, masked_sources
from pretok_assets.store.dataset import FOLDER
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.row_groups import ListedFile

SAMPLED = [*WHERE, ("split", pa.string()), ("idx", pa.int64())]
_ROWS = 24
_NEAREST = "ORDER BY document_offset, document_tokens DESC, split, idx, start LIMIT 2"
_FIRST_BY_HASH = "ORDER BY hash(text_hash, idx), split, idx, start LIMIT 16"
_CHOSEN_ROWS = Summary(
    "chosen_rows",
    divides="facts",
    query=f"""
        SELECT split, idx, hash(hash, idx) AS sort_key FROM _facts WHERE malformed IS NULL
        ORDER BY sort_key LIMIT {_ROWS}""",
)
_CHOSEN_SPANS = f"""
    (SELECT *, hash(text_hash, idx) AS sort_key, 'any' AS kind FROM _spans
     SEMI JOIN (FROM _chosen_rows ORDER BY sort_key LIMIT {_ROWS}) USING (split, idx)
     QUALIFY row_number() OVER (PARTITION BY split, idx ORDER BY sort_key, start)
        <= {MAX_DOCUMENTS // _ROWS})
    UNION ALL (SELECT *, 0, 'nearest' FROM _spans {_NEAREST})
    UNION ALL SELECT *, 0, 'any' FROM _spans
    SEMI JOIN _cut_parts USING (text_hash, copy, document_offset)
    UNION ALL (SELECT *, hash(idx, start) AS sort_key, 'masked' FROM _spans
     WHERE list_contains($masked::VARCHAR[], source) {_FIRST_BY_HASH})"""
_SAMPLE = f"""
    WITH sampled AS (
        FROM _chosen_spans WHERE kind = 'any'
        UNION ALL (FROM _chosen_spans WHERE kind = 'masked' {_FIRST_BY_HASH})
        UNION ALL (FROM _chosen_spans WHERE kind = 'nearest' {_NEAREST}))
    FROM sampled JOIN _chosen_positions USING (split, idx) LEFT JOIN (
        SELECT source, line, text_hash, unnest(first(found)) FROM _chosen_texts GROUP BY 1, 2, 3)
        USING (source, line, text_hash)
    WHERE (coalesce(bytes, 0) <= $largest OR document_offset / document_tokens * bytes < $largest)
        AND coalesce(list_contains($sources::VARCHAR[], source), true)
    QUALIFY sum(least(coalesce(bytes, 0), $largest)) OVER (ORDER BY sort_key, split, idx, start)
        <= $budget
    ORDER BY path, row, start"""


def sampled_spans(recipe: Recipe) -> tuple[Summary, ...]:
    """Three summaries: the sampled spans, where their rows are, and where their texts are."""
    spans = Summary(
        "chosen_spans",
        divides="provenance",
        summaries=(_CHOSEN_ROWS,),
        values={"masked": masked_sources(recipe)},
        query=_CHOSEN_SPANS,
    )
    positions = Summary(
        "chosen_positions",
        divides="facts",
        summaries=(spans,),
        query="""
            SELECT split, idx, path, position AS row FROM _facts
            SEMI JOIN _chosen_spans USING (split, idx) WHERE malformed IS NULL""",
    )
    texts = Summary(
        "chosen_texts",
        divides="documents",
        summaries=(spans,),
        query="""
            SELECT source, line, text_hash, first(struct_pack(bytes, block, position)) AS found
            FROM _documents SEMI JOIN _chosen_spans USING (text_hash, line) GROUP BY 1, 2, 3""",
    )
    return spans, positions, texts


def read_sample(
    database: Database, sources: list[str] | None, *columns: str
) -> Iterator[tuple[Row, SourceTexts, list[list[int]]]]:
    """Yield each sampled span of these sources, or of all, with its part of each column."""
    limits = {"largest": encoding.MAX_DOCUMENT_BYTES, "budget": encoding.BUDGET_BYTES}
    sample = database.rows(_SAMPLE, limits | {"sources": sources})
    texts = SourceTexts(database, {span["block"] for span in sample})
    tables = {table.file.path: table for _, table in database.selection.tables("data")}

    @lru_cache(maxsize=1)
    def reader_of(path: str) -> RowReader:
        table = tables[f"{FOLDER}/{path}"]
        file = ListedFile(path, table.file.size, table.file.checksum, table.rows, table.row_groups)
        return RowReader(database.context.folder, [file], columns)

    for (path, row), spans in groupby(sample, lambda span: (span["path"], span["row"])):
        values = [reader_of(path).values(range(row, row + 1), name)[0] for name in columns]
        for span in spans:
            yield span, texts, [each[span["start"] :][: span["length"]] for each in values]


def encode_rows_again(database: Database) -> pa.Table:
    sample = []
    for span, texts, (ids,) in read_sample(database, None, "input_ids"):
        sample.append(span)
        if not span["block"]:
            span["differs"] = True
            continue
        for fresh, _, is_whole in texts.stretches(
            span, encoding.MAX_DOCUMENT_BYTES, start_only=True
        ):
            fresh = fresh[span["document_offset"] :][: span["length"]]
            stored = ids if is_whole else ids[: len(fresh)]
            span["differs"] = stored != fresh if stored or fresh else None
    return compared(sample, SAMPLED)
