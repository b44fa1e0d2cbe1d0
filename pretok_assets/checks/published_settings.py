"""Check that the published files follow the recipe's settings for packing, splitting and output."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.checks.summaries import SPANS_BY_TEXT
from pretok_assets.engine.check import Check
from pretok_assets.engine.database import Database
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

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


def checks(recipe: Recipe) -> Iterator[Check]:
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
