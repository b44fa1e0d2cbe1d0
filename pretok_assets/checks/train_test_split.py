"""Are the published files right? These read the facts that one scan of each file gave."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.checks import contamination, near_duplicates, phases
from pretok_assets.checks.sampled_rows import encode_rows_again, sampled_spans
from pretok_assets.checks.summaries import SPANS_BY_TEXT, TRACED
from pretok_assets.checks.tokenized import IS_CHAT, chats_of, without_marks
from pretok_assets.engine.check import Check, Summary, free_name
from pretok_assets.engine.database import Database
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.sides import validation_sides

# A row's place in the files, not its own `idx` column, says which provenance is its own.
_PLACED = """(
    SELECT _facts.*, first_idx + position AS place FROM _facts JOIN _files USING (path))"""
_ROW = "f.shard, path, place AS idx"


def _with_provenance(expectations: str) -> str:
    return f"""{_PLACED} f LEFT JOIN (SELECT split, idx, {expectations} FROM _provenance) p
        ON p.split = f.split AND p.idx = place WHERE malformed IS NULL"""


def checks(recipe: Recipe) -> Iterator[Check]:
    yield from _row_checks(recipe)
    yield from _dataset_checks(recipe)
    newer = [*_setting_checks(recipe), *phases.checks(recipe)]
    newer += [*near_duplicates.published_checks(recipe), *contamination.published_checks(recipe)]
    yield from (replace(check, name=free_name(recipe, check.name)) for check in newer)
    for own in recipe.checks.sql:
        yield Check(
            name=own.name,
            description="From `checks.sql`: its query returns no rows.",
            blocking=own.blocking,
            scope="all",
            needs_store=True,
            is_own=True,
            query=f"SELECT 'returned by the query' AS fault, * FROM (\n{_body(own.query)}\n)",
        )


def _body(query: str) -> str:
    return query.strip().removesuffix(";")


def _row_checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="schema",
        description="Each file has the recipe's columns, full rows, and only ids of the tokenizer.",
        query=f"""
            SELECT {_ROW}, CASE
                WHEN malformed IS NOT NULL THEN malformed
                WHEN min_id < 0 OR max_id >= $vocabulary THEN 'holds an id outside the vocabulary'
            END AS fault FROM {_PLACED} f""",
    )
    yield Check(
        name="idx_order",
        description="`idx` counts up from 0 through each split's files, without gaps.",
        query=f"""
            SELECT {_ROW}, CASE WHEN f.idx <> place THEN 'has idx ' || f.idx END AS fault
            FROM {_PLACED} f""",
    )
    yield Check(
        name="row_hashes",
        description="Each row's tokens have the hash that was recorded when it was shuffled.",
        query=f"""
            SELECT {_ROW}, CASE
                WHEN p.hash IS NULL THEN 'has no provenance'
                WHEN p.hash <> f.hash THEN 'has other tokens than its provenance records'
            END AS fault FROM {_with_provenance("hash")}""",
    )
    marks = f"""
        [s.start + s.length - 1 FOR s IN spans IF s.offset + s.length = s.document_tokens
            AND NOT {IS_CHAT.replace("source", "s.source")}] AS ends,
        [s.start FOR s IN spans IF s.offset = 0] AS begins,
        list_sum([s.eos_in_text FOR s IN spans]) AS in_text"""
    yield Check(
        name="eos_positions",
        description="EOS and BOS stand where the spans say, and there are no other EOS.",
        unless=without_marks,
        values=chats_of(recipe),
        query=f"""
            SELECT {_ROW}, CASE
                WHEN NOT list_has_all(eos_at, ends) THEN 'lacks the EOS that ends a document'
                WHEN NOT list_has_all(bos_at, begins) THEN 'lacks the BOS that starts a document'
                WHEN len(eos_at) <> len(ends) + in_text + if($bos = $eos, len(begins), 0)
                    THEN 'holds ' || len(eos_at) || ' EOS, which its spans do not account for'
            END AS fault FROM {_with_provenance(marks)}""",
    )
    extents = "list_sum([s.length FOR s IN spans]) AS filled, [s.start FOR s IN spans] AS starts"
    yield Check(
        name="extra_columns",
        description="The mask, labels, positions and segments follow from the tokens and spans.",
        query=f"""
            SELECT {_ROW}, CASE
                WHEN f.filled <> p.filled THEN 'has a mask that differs from its spans'
                WHEN f.starts <> p.starts THEN 'marks other boundaries than its spans'
                WHEN NOT columns_agree THEN 'has a column that does not follow from its tokens'
            END AS fault FROM {_with_provenance(extents)}""",
    )


_FILE_FACTS = Summary(
    "file_facts",
    divides="facts",
    query="""
        SELECT split, path, count(*) AS found, count(*) FILTER (same) AS same_rows,
               count(same) AS judged_rows, min(idx) FILTER (same) AS first_same
        FROM (SELECT *, min_id = max_id AND filled > 2 AS same FROM _facts) GROUP BY ALL""",
)
_TRACED_ROWS = Summary(
    "traced_rows",
    divides="provenance",
    query="SELECT split, count(*) AS rows FROM _provenance GROUP BY split",
)
_FILE_SIZES = """
    WITH sized AS (
        SELECT *, sum(rows) OVER (PARTITION BY split) AS split_rows,
               count(*) OVER (PARTITION BY split) AS split_files,
               coalesce(sum(rows) OVER (PARTITION BY split ORDER BY path
                   ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW), 0) AS rows_before
        FROM _files
        LEFT JOIN (SELECT path, sum(found) AS found FROM _file_facts GROUP BY path) USING (path))
    SELECT shard, path, CASE
        WHEN found IS DISTINCT FROM rows
            THEN 'holds ' || coalesce(found, 0) || ' rows, not ' || rows
        WHEN first_idx <> rows_before THEN 'is out of order'
        WHEN $files IS NULL AND rows <> least($rows_per_file, split_rows - first_idx)
            THEN 'does not hold `rows_per_file` rows'
        WHEN split = 'train' AND (split_files <> $files OR abs(rows - split_rows / $files) >= 1)
            THEN 'is not one of `files` equal files'
        WHEN split = 'train' AND split_rows <> $train_rows THEN 'is not one of `train_rows` rows'
    END AS fault FROM sized"""

_LEDGER_MATCHES = """
    WITH found AS (
        SELECT split AS side, source, 'tokens' AS quantity, sum(tokens) AS amount
        FROM _traced GROUP BY ALL
        UNION ALL SELECT split, source, 'documents', sum(documents) FROM _traced GROUP BY ALL
        UNION ALL SELECT split, '', 'rows', sum(rows) FROM _traced_rows GROUP BY split),
    stated AS (
        SELECT side, source, quantity, sum(amount) AS amount FROM _ledger
        WHERE item = 'written' GROUP BY ALL),
    compared AS (
        SELECT side AS split, source, quantity, coalesce(stated.amount, 0) AS expected,
               coalesce(found.amount, 0) AS found
        FROM stated FULL JOIN found USING (side, source, quantity)
        UNION ALL
        SELECT side, 'files', 'rows', amount, (
            SELECT coalesce(sum(found), 0) FROM _file_facts WHERE split = side)
        FROM stated WHERE quantity = 'rows'
        UNION ALL
        SELECT '', 'shuffled', 'rows', sum(amount), (
            SELECT coalesce(sum(found), 0) FROM _file_facts)
        FROM _ledger WHERE item = 'shuffled' AND quantity = 'rows' HAVING $train_rows IS NULL)
    SELECT *, CASE WHEN expected <> found THEN 'the ledger says otherwise' END AS fault
    FROM compared"""


def _dataset_checks(recipe: Recipe) -> Iterator[Check]:
    whole, output = partial(Check, scope="all"), recipe.output
    yield whole(
        name="file_sizes",
        description="The files hold as many rows as the recipe asks for.",
        values={key: getattr(output, key) for key in ("files", "rows_per_file", "train_rows")},
        summaries=(_FILE_FACTS,),
        query=_FILE_SIZES,
    )
    yield whole(
        name="ledger_matches_files",
        description="The files and their provenance hold what the ledger says.",
        values={"train_rows": output.train_rows},
        summaries=(_FILE_FACTS, TRACED, _TRACED_ROWS),
        query=_LEDGER_MATCHES,
    )
    if recipe.split.test_fraction:
        yield whole(
            name="test_not_empty",
            description="The test split that the recipe asks for has rows.",
            summaries=(_FILE_FACTS,),
            query="""
                SELECT CASE WHEN count(*) = 0 THEN 'the test side did not fill one row: raise '
                    || '`split.test_fraction`, use `pack.mode: best_fit` or add text' END AS fault
                FROM _file_facts WHERE split = 'test'""",
        )
    by_document = bool(recipe.split.test_fraction) and recipe.split.by == "document"
    if by_document or validation_sides(recipe):
        yield whole(
            name="no_leak" if by_document else free_name(recipe, "no_leak"),
            description="No held-out text is in train.",
            values={"by_document": by_document},
            summaries=(SPANS_BY_TEXT,),
            divides=SPANS_BY_TEXT.name,
            query="""
                WITH held_out AS (
                    SELECT text_hash, min(split) AS held_in FROM _spans_by_text
                    WHERE split <> 'train' AND (split <> 'test' OR $by_document) GROUP BY text_hash)
                SELECT shard, idx AS train_idx, source, file, line, id,
                       'is in the ' || held_in || ' split too' AS fault
                FROM _spans_by_text LEFT JOIN held_out USING (text_hash) WHERE split = 'train'""",
        )
    yield whole(
        name="matches_source_text",
        description="A seeded sample of rows matches its source text, encoded afresh.",
        needs_store=True,
        evidence=encode_rows_again,
        shares_sample=True,
        summaries=sampled_spans(has_phases=bool(recipe.mix)),
        query="""
            SELECT shard, split, idx, source, line, CASE WHEN differs
                THEN 'differs from its source text' END AS fault FROM evidence""",
    )
    yield whole(
        name="one_token_rows",
        description="Few rows repeat a single token (`checks.max_one_token_row_share`).",
        blocking=False,
        at_most=recipe.checks.max_one_token_row_share,
        summaries=(_FILE_FACTS,),
        query="""
            SELECT split, sum(same_rows) AS rows, min(first_same) AS first_idx,
                   rows / nullif(sum(judged_rows), 0) AS figure
            FROM _file_facts GROUP BY split""",
    )


# The end of each phase may cut one document of each source.
_MODE_FOLLOWED = """
    WITH uneven AS (
        FROM _spans WHERE $mode = 'truncate' AND document_offset > 0
            OR document_offset % $length > 0
            OR length <> least($length, document_tokens - document_offset)),
    offending AS (
        SELECT DISTINCT split, idx, true AS is_cut FROM uneven WHERE split <> 'train' OR source IN (
            SELECT source FROM uneven GROUP BY source
            HAVING count(DISTINCT (text_hash, copy)) > $phases))
    SELECT shard, split, idx, CASE
        WHEN $mode IN ('chunk', 'truncate') AND len(spans) > 1 THEN 'holds several documents'
        WHEN is_cut THEN 'cuts a document where it need not'
    END AS fault FROM _provenance LEFT JOIN offending USING (split, idx)"""

_TEST_ROWS = """
    SELECT coalesce(sum(amount) FILTER (item = 'written' AND side = 'test'), 0) AS test_rows,
           coalesce(sum(amount) FILTER (item = 'shuffled' AND side = 'test'), 0) AS held_out_rows,
           sum(amount) FILTER (item = 'shuffled' AND side IN ('train', 'test')) AS rows, CASE
        WHEN NOT $by_row AND test_rows <> held_out_rows THEN 'is not made of the held-out documents'
        WHEN $by_row AND (held_out_rows > 0 OR abs(test_rows - $fraction * rows - 0.5) > 0.500001)
            THEN 'is not `test_fraction` of the rows'
    END AS fault FROM _ledger WHERE quantity = 'rows'"""


def _read_columns(database: Database, columns: list[str]) -> pa.Table:
    """Of the first file. `schema` holds all the files to the same ones."""
    _, first = next(database.selection.tables("data"))
    with database.context.store.open(first.file.path) as file:
        return pa.table({"found": [sorted(pq.read_schema(file).names)]})


def _setting_checks(recipe: Recipe) -> Iterator[Check]:
    whole, pack, split = partial(Check, scope="all"), recipe.pack, recipe.split
    if pack.mode != "concat":  # whose rows `row_length` finds full
        yield Check(
            name="mode_followed",
            description="Documents are cut and joined as `pack.mode` says.",
            values={"mode": pack.mode, "length": pack.length, "phases": len(recipe.mix)},
            query=_MODE_FOLLOWED,
        )
    if recipe.sample.dedup:
        yield whole(
            name="no_duplicates",
            description="No text is there twice, apart from the copies that `repeat` asks for.",
            summaries=(SPANS_BY_TEXT,),
            divides=SPANS_BY_TEXT.name,
            query="""
                SELECT min(shard) AS shard, min(idx) AS first_idx, text_hash, copy,
                       CASE WHEN count(*) > 1 THEN 'is there ' || count(*) || ' times' END AS fault
                FROM _spans_by_text GROUP BY text_hash, copy, document_offset,
                    if(starts_with(split, 'validation_'), split, '')""",
        )
    if split.test_fraction:
        yield whole(
            name="test_rows",
            description="The test split is chosen by document or by row, as `split.by` says.",
            needs_store=True,
            values={"by_row": split.by == "row", "fraction": split.test_fraction},
            query=_TEST_ROWS,
        )
    mask = ["attention_mask"] * (pack.mode != "concat")
    yield whole(
        name="columns_asked_for",
        description="The files have the columns that `output.columns` and `pack.mode` ask for.",
        needs_store=True,  # `verify` holds each file to them as it scans it
        values={"columns": sorted({"input_ids", "idx", *recipe.output.columns, *mask})},
        evidence=_read_columns,
        query="""
            SELECT found, CASE WHEN found <> $columns THEN 'are other columns' END AS fault
            FROM evidence""",
    )
    yield Check(
        name="source_names",
        description="The provenance names files and ids only if `output.source_names` allows it.",
        values={"named": recipe.output.source_names},
        query="""
            SELECT shard, split, idx, CASE
                WHEN $named AND spans[1].file = '' THEN 'names no file'
                WHEN NOT $named AND list_bool_or([s.file || s.id <> '' FOR s IN spans])
                    THEN 'names a file or an id'
            END AS fault FROM _provenance""",
    )
    yield whole(
        name="every_source_trains",
        description="Each source gives some tokens to the train split.",
        blocking=False,
        tells_faults=True,
        values={"sources": [source.name for source in recipe.sources if source.role == "train"]}
        | {"keys": "its weight in `mix`" if recipe.mix else "its `repeat` or `sample.fraction`"},
        query="""
            SELECT source, CASE WHEN source NOT IN (
                    SELECT source FROM _ledger WHERE item = 'written' AND side = 'train')
                THEN source || ' gave nothing to train: raise ' || $keys
                    || ', or see the ledger for where its documents went.' END AS fault
            FROM (SELECT unnest($sources) AS source)""",
    )
