"""Check that the lists of `remove` match documents, and that none of their texts is published."""

from collections.abc import Iterator

from pretok_assets.engine.check import Check, Query, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

BY_LIST = Query(
    query="""
        SELECT name, sha256, sum(if(item = 'ids:' || name, amount, 0))::BIGINT AS ids,
               sum(if(item = 'unmatched:' || name, amount, 0))::BIGINT AS ids_unmatched
        FROM _lists LEFT JOIN _ledger ON quantity = 'items' GROUP BY name, sha256"""
)
_SPANS_AND_REMOVALS = Summary(
    "spans_and_removals",
    is_by_text=True,
    divides=("provenance", "removals"),
    query="""
        SELECT shard, split, idx, source, file, line, text_hash FROM _spans
        UNION ALL BY NAME SELECT text_hash, list FROM _removals WHERE text_hash IS NOT NULL""",
)


def list_checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="ids_matched",
        description="Each list in `remove` that has ids has one that matches a document.",
        wording=Wording(
            unit="list",
            found="{name}: none of the list's {ids:id} matches a document, so it removes nothing",
            passed="Each list of ids to remove matches a document, or is empty",
            advice='Compare `pretok sql RECIPE "FROM removals"` with the ids in `documents`. The '
            "list or a source may need an `id_field`.",
        ),
        blocking=False,
        scope="all",
        query=f"""
            SELECT name, ids, CASE WHEN ids > 0 AND ids_unmatched = ids THEN 'matches nothing' END
                AS fault FROM ({BY_LIST.query})""",
    )


def published_checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="removed_gone",
        description="No split has the text of a document whose id is in a list of `remove`.",
        wording=Wording(
            unit="document part",
            found="Text that was to be removed is still published, in {some}",
            passed="No split has the text of a document that was to be removed",
        ),
        scope="all",
        needs_store=True,
        summaries=(_SPANS_AND_REMOVALS,),
        divides=_SPANS_AND_REMOVALS.name,
        query="""
            SELECT shard, split, idx, source, file, line, 'is in the list ' || listed_in AS fault
            FROM _spans_and_removals LEFT JOIN (
                SELECT text_hash, min(list) AS listed_in FROM _spans_and_removals GROUP BY 1)
                USING (text_hash)
            WHERE list IS NULL""",
    )
