"""Check the published files. The queries read `_facts`, which one scan of each file gave."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.checks import contamination, near_duplicates, phases
from pretok_assets.checks.own import own_checks
from pretok_assets.checks.sampled_rows import encode_rows_again, sampled_spans
from pretok_assets.checks.summaries import SPANS_BY_TEXT, TRACED
from pretok_assets.checks.tokenized import IS_CHAT, chats_of, without_marks
from pretok_assets.engine.check import Check, Summary, free_name
from pretok_assets.engine.database import Database
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.sides import validation_sides

# A row is matched to its provenance by its place in the files, since its `idx` column may be wrong.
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
    yield from own_checks(recipe)


def _row_checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="schema",
        description="Each file has the recipe's columns, rows of full length, no nulls, and only "
        "token ids from the vocabulary.",
        wording=Wording(
            unit="row",
            found="A column, a length or a token id is wrong in {some}",
            passed="The columns, lengths and token ids are valid in {all}",
        ),
        query=f"""
            SELECT {_ROW}, CASE
                WHEN malformed IS NOT NULL THEN malformed
                WHEN min_id < 0 OR max_id >= $vocabulary THEN 'holds an id outside the vocabulary'
            END AS fault FROM {_PLACED} f""",
    )
    yield Check(
        name="idx_order",
        description="`idx` counts up from 0 through each split's files, without gaps.",
        wording=Wording(
            unit="row",
            found="The column `idx` does not match the place in the files for {some}",
            passed="The column `idx` counts up from 0 in each split, without gaps, through {all}",
        ),
        query=f"""
            SELECT {_ROW}, CASE WHEN f.idx <> place THEN 'has idx ' || f.idx END AS fault
            FROM {_PLACED} f""",
    )
    yield Check(
        name="row_hashes",
        description="Each row's tokens have the hash that was recorded when it was shuffled.",
        wording=Wording(
            unit="row",
            found="The tokens do not have the hash that the provenance records in {some}",
            passed="The tokens have the hash that the provenance records in {all}",
        ),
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
        description="Each EOS and BOS stands where the provenance says that a document ends or "
        "begins. Any other EOS comes from a document's own text.",
        wording=Wording(
            unit="row",
            found="An EOS or BOS is missing or out of place in {some}",
            passed="Each EOS and BOS stands at a document's boundary, or comes from its text, in "
            "{all}",
        ),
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
        description="The mask, labels, positions and segments, if the files have them, agree with "
        "each row's tokens and documents.",
        wording=Wording(
            unit="row",
            found="The mask, labels, positions or segments do not agree with the tokens and "
            "documents in {some}",
            passed="Any mask, labels, positions and segments agree with the tokens and documents "
            "in {all}",
        ),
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
        SELECT side, '', 'rows in files', amount, (
            SELECT coalesce(sum(found), 0) FROM _file_facts WHERE split = side)
        FROM stated WHERE quantity = 'rows'
        UNION ALL
        SELECT '', '', 'shuffled rows', sum(amount), (
            SELECT coalesce(sum(found), 0) FROM _file_facts)
        FROM _ledger WHERE item = 'shuffled' AND quantity = 'rows' HAVING $train_rows IS NULL)
    SELECT *, CASE WHEN expected <> found THEN 'the ledger says otherwise' END AS fault
    FROM compared"""


def _dataset_checks(recipe: Recipe) -> Iterator[Check]:
    whole, output = partial(Check, scope="all"), recipe.output
    yield whole(
        name="file_sizes",
        description="The files hold as many rows as `output.rows_per_file`, `output.files` and "
        "`output.train_rows` ask for.",
        wording=Wording(
            unit="file",
            found="The number of rows is not what `output` asks for in {some}",
            passed="The number of rows is what `output` asks for in {all}",
        ),
        values={key: getattr(output, key) for key in ("files", "rows_per_file", "train_rows")},
        summaries=(_FILE_FACTS,),
        query=_FILE_SIZES,
    )
    yield whole(
        name="ledger_matches_files",
        description="The files and their provenance hold as many documents, tokens and rows as "
        "the ledger says.",
        wording=Wording(
            unit="count",
            found="The ledger does not match the files in {some} of documents, tokens and rows",
            passed="The files hold exactly the documents, tokens and rows that the ledger lists",
        ),
        values={"train_rows": output.train_rows},
        summaries=(_FILE_FACTS, TRACED, _TRACED_ROWS),
        query=_LEDGER_MATCHES,
    )
    if recipe.split.test_fraction:
        yield whole(
            name="test_not_empty",
            description="The test split that the recipe asks for has rows.",
            wording=Wording(
                unit="split",
                found="The test split is empty, because the text that was held out does not fill "
                "one row",
                passed="The test split has rows",
                advice="Raise `split.test_fraction`, set `pack.mode: best_fit`, or add text.",
            ),
            summaries=(_FILE_FACTS,),
            query="""
                SELECT CASE WHEN count(*) = 0 THEN 'has no rows' END AS fault
                FROM _file_facts WHERE split = 'test'""",
        )
    by_document = bool(recipe.split.test_fraction) and recipe.split.by == "document"
    if by_document or validation_sides(recipe):
        yield whole(
            name="no_leak" if by_document else free_name(recipe, "no_leak"),
            description="No text of a validation set is in train, and neither is a text of a test "
            "split that was chosen by document.",
            wording=Wording(
                unit="document part",
                found="Held-out text is in train too, in {some}",
                passed="No held-out text is in train"
                if by_document or not recipe.split.test_fraction
                else "No text of a validation set is in train",
            ),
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
        description="In a sample of rows, each part of a document has the ids that its text gives "
        "when it is encoded again.",
        wording=Wording(
            unit="document part",
            found="Encoding the source text again gives other ids for {some} sampled from the rows",
            passed="Encoding the source text again gives the same ids for {all} sampled from the "
            "rows",
        ),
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
        description="Few rows consist of a single token repeated "
        "(`checks.max_one_token_row_share`).",
        wording=Wording(
            unit="split",
            scale="share",
            found="In {split}, one token repeated over and over fills {rows} of {total:row} "
            "({figure:%}), {limit}",
            passed="No row consists of a single token repeated",
            advice="Run `pretok trace DATASET --split {split} --idx {first_idx!s}` to see where "
            "the first comes from. Then filter such text out with `where`, or raise "
            "`checks.max_one_token_row_share`.",
        ),
        blocking=False,
        at_most=recipe.checks.max_one_token_row_share,
        summaries=(_FILE_FACTS,),
        query="""
            SELECT split, sum(same_rows) AS rows, sum(judged_rows) AS total,
                   min(first_same) AS first_idx, rows / nullif(total, 0) AS figure
            FROM _file_facts GROUP BY split""",
    )


# A span is `uneven` if the mode would not have cut it so. That is allowed for one document of each
# source in each phase, because a phase may end in the middle of a document.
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
    """The columns of the first file. The check `schema` tests that the others have the same."""
    _, first = next(database.selection.tables("data"))
    with database.context.store.open(first.file.path) as file:
        return pa.table({"found": [sorted(pq.read_schema(file).names)]})


def _setting_checks(recipe: Recipe) -> Iterator[Check]:
    whole, pack, split = partial(Check, scope="all"), recipe.pack, recipe.split
    if pack.mode != "concat":  # for `concat`, the check `row_length` is enough
        yield Check(
            name="mode_followed",
            description="Documents are cut and joined as `pack.mode` says.",
            wording=Wording(
                unit="row",
                found="Documents are not cut and joined as `pack.mode` says in {some}",
                passed="Documents are cut and joined as `pack.mode` says in {all}",
            ),
            values={"mode": pack.mode, "length": pack.length, "phases": len(recipe.mix)},
            query=_MODE_FOLLOWED,
        )
    if recipe.sample.dedup:
        yield whole(
            name="no_duplicates",
            description="With `dedup`, no text is in the dataset twice, apart from the copies "
            "that `repeat` or `mix` asks for.",
            wording=Wording(
                unit="document part",
                found="In spite of `dedup`, the dataset holds {some} more than once",
                passed="No text is in the dataset twice, apart from copies that the recipe asks "
                "for",
            ),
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
            wording=Wording(
                unit="split",
                found="The test split, with {test_rows} of {rows:row}, {fault}",
                passed="The test split was chosen as `split.by` and `split.test_fraction` ask",
            ),
            needs_store=True,
            values={"by_row": split.by == "row", "fraction": split.test_fraction},
            query=_TEST_ROWS,
        )
    mask = ["attention_mask"] * (pack.mode != "concat")
    yield whole(
        name="columns_asked_for",
        description="The files have the columns that `output.columns` and `pack.mode` ask for.",
        wording=Wording(
            unit="file",
            found="The files have the columns {found:code}, which are not those that the recipe "
            "asks for",
            passed="The files have the columns that the recipe asks for",
        ),
        needs_store=True,  # `verify` compares each file's columns while it scans the file
        values={"columns": sorted({"input_ids", "idx", *recipe.output.columns, *mask})},
        evidence=_read_columns,
        query="""
            SELECT found, CASE WHEN found <> $columns THEN 'are other columns' END AS fault
            FROM evidence""",
    )
    yield Check(
        name="source_names",
        description="The provenance names each document's file and id if `output.source_names` is "
        "true, and never otherwise.",
        wording=Wording(
            unit="row",
            found="The provenance does not follow `output.source_names` in {some}",
            passed="The provenance names the source files of {all}"
            if recipe.output.source_names
            else "The provenance hides the file names and document ids of {all}",
        ),
        values={"named": recipe.output.source_names},
        query="""
            SELECT shard, split, idx, CASE
                WHEN $named AND spans[1].file = '' THEN 'names no file'
                WHEN NOT $named AND list_bool_or([s.file || s.id <> '' FOR s IN spans])
                    THEN 'names a file or an id'
            END AS fault FROM _provenance""",
    )
    raised = "its weight in `mix`" if recipe.mix else "its `repeat` or `sample.fraction`"
    yield whole(
        name="every_source_trains",
        description="Each training source gives some tokens to the train split.",
        wording=Wording(
            unit="training source",
            found="{source}: none of its text is in train",
            passed="The train split has text from every training source",
            advice=f"Raise {raised}, or see the ledger for where its documents went.",
        ),
        blocking=False,
        values={"sources": [source.name for source in recipe.sources if source.role == "train"]},
        query="""
            SELECT source, CASE WHEN source NOT IN (
                    SELECT source FROM _ledger WHERE item = 'written' AND side = 'train')
                THEN 'gave nothing to train' END AS fault
            FROM (SELECT unnest($sources) AS source)""",
    )
