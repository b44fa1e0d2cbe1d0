"""Check that the published files hold each text once, no private name, and every source."""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checking.summaries import SPANS_BY_TEXT
from pretok_assets.engine.check import Check
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe


def checks(recipe: Recipe) -> Iterator[Check]:
    whole = partial(Check, scope="all")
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
