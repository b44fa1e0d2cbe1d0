"""Gather the checks of the published files, and check those files as a whole."""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checking.own import own_checks
from pretok_assets.checking.summaries import SPANS_BY_TEXT, TRACED
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.pack.checks import loss_masks, published_rows, published_settings
from pretok_assets.pack.checks.sampled_rows import encode_rows_again, sampled_spans
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources, validation_sides


def checks(recipe: Recipe) -> Iterator[Check]:
    yield from published_rows.checks(recipe)
    yield from _dataset_checks(recipe)
    yield from loss_masks.checks(recipe)
    yield from published_settings.checks(recipe)
    yield from own_checks(recipe)


_FILE_FACTS = Summary(
    "file_facts",
    divides="facts",
    query="""
        SELECT split, path, count(*) AS found, count(*) FILTER (same) AS same_rows,
               count(same) AS judged_rows, min(idx) FILTER (same) AS first_same,
               coalesce(sum(list_sum([m[2] - m[1] FOR m IN masked])), 0)::BIGINT AS masked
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
        SELECT 'train', '', 'masked tokens', coalesce(sum(amount), 0), (
            SELECT coalesce(sum(masked), 0) FROM _file_facts WHERE split = 'train')
        FROM _ledger WHERE item = 'masked' HAVING $has_masks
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
        values={"train_rows": output.train_rows, "has_masks": bool(masked_sources(recipe))},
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
            name="no_leak",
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
        summaries=sampled_spans(recipe),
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
