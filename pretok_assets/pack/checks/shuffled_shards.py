"""Check that the shuffle kept every row, and that it really mixed them."""

from collections.abc import Iterator

from pretok_assets.checking.notes import measured_before_the_cut
from pretok_assets.engine.check import SURPRISE_LIMIT, Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

_WINDOWS_PER_BUCKET = 8

_DIGESTS = tuple(
    Summary(
        f"{kind}_digests",
        divides=kind,
        query=f"""
            SELECT key >> 52 AS key_range, count(*) AS n, min(shard) AS shard,
                   sum(hash(packed_as, hash)) AS digest FROM _{kind} GROUP BY 1""",
    )
    for kind in ("packed_rows", "shuffled_rows")
)

# The spans are unnested before any join, because a few thousand lists of them can fill the memory.
_PART = f"position * {_WINDOWS_PER_BUCKET} // bucket_rows AS part"
_SOURCES_MIXED = f"""
    WITH buckets AS (SELECT side, bucket, count(*) AS bucket_rows FROM _shuffled_rows GROUP BY ALL),
    windows AS (
        SELECT shard, side, bucket, {_PART}, count(*) AS n
        FROM _shuffled_rows JOIN buckets USING (side, bucket) GROUP BY ALL),
    seen AS (
        SELECT side, bucket, {_PART}, span.source, sum(span.length) AS tokens
        FROM (SELECT side, bucket, position, unnest(spans) AS span FROM _shuffled_rows)
        JOIN buckets USING (side, bucket) GROUP BY ALL),
    whole AS (FROM _ledger WHERE asset = 'packed' AND item = 'packed'),
    shares AS (
        SELECT side, t.source, t.amount / (r.amount * $row_length) AS expected
        FROM whole t JOIN whole r USING (side) WHERE t.quantity = 'tokens' AND r.quantity = 'rows')
    SELECT shard, side, bucket, part, source, n AS rows,
           coalesce(tokens, 0) / (n * $row_length) AS share, expected,
           surprise(n, coalesce(tokens, 0) / (n * $row_length), expected) AS figure
    FROM windows JOIN shares USING (side) LEFT JOIN seen USING (side, bucket, part, source)"""

# A uniform shuffle leaves k or more items right behind their old neighbours with a chance of
# at most 1/k!. Only `concat` lays documents into a row in their shuffled order.
_NEIGHBOURS_PARTED = """
    SELECT *, least(999, lgamma(still_together + 1) / ln(10)) AS figure FROM (
        SELECT shard, side, 'rows' AS what, count(*) FILTER (follows) AS still_together
        FROM (
            SELECT shard, side, packed_as = 1 + lag(packed_as)
                OVER (PARTITION BY side, bucket ORDER BY position) AS follows
            FROM _shuffled_rows) GROUP BY shard, side
        UNION ALL
        SELECT shard, side, 'documents', count(*) FILTER (
            a.copy = 0 AND b.copy = 0 AND b.ordinal = a.ordinal + 1
            AND a.file = b.file AND a.source = b.source)
        FROM (
            SELECT shard, side, unnest(spans[:-2]) AS a, unnest(spans[2:]) AS b
            FROM _shuffled_rows WHERE $mode = 'concat') GROUP BY shard, side)"""


def checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="same_rows",
        description="The shuffled rows are exactly the packed rows, compared by the hashes of "
        "their tokens.",
        wording=Wording(
            unit="group",
            found="The shuffle lost, repeated or changed rows: the hashes before and after it "
            "differ in {some} of rows",
            passed="The shuffled rows are exactly the packed rows: none was lost, repeated or "
            "changed",
        ),
        scope="all",
        summaries=_DIGESTS,
        query="""
            SELECT shard, key_range, before.n AS packed_rows, after.n AS shuffled_rows,
                   CASE WHEN before.digest IS DISTINCT FROM after.digest
                       THEN 'rows were lost, repeated or changed' END AS fault
            FROM (
                SELECT key_range, sum(n) AS n, sum(digest) AS digest
                FROM _packed_rows_digests GROUP BY 1) before
            FULL JOIN (
                SELECT key_range, sum(n) AS n, min(shard) AS shard, sum(digest) AS digest
                FROM _shuffled_rows_digests GROUP BY 1) after
            USING (key_range)""",
    )
    yield Check(
        name="sources_mixed",
        description="In each stretch of consecutive rows, each source has its share of the whole "
        "split or phase, give or take chance.",
        wording=Wording(
            unit="measurement",
            scale="chance",
            found="{source}, shard {shard}: the source fills {share:%} of the positions in a "
            "stretch of {rows:row}, and {expected:%} of those in all of {side:code}, {limit}",
            passed="Each source has the same share in every stretch of rows as it has overall",
            note=measured_before_the_cut(recipe),
        ),
        at_most=SURPRISE_LIMIT,
        values={"row_length": recipe.pack.length},
        query=_SOURCES_MIXED,
    )
    yield Check(
        name="documents_mixed",
        description="Rows and documents that were neighbours before the shuffle are apart after "
        "it, give or take chance.",
        wording=Wording(
            unit="measurement",
            scale="chance",
            found="In shard {shard}, the shuffle left {still_together} {what} directly behind "
            "their old neighbours, against an average of one or fewer, {limit}",
            passed="The shuffle parted rows and documents from their old neighbours, leaving at "
            "most one pair of each in a shard of a split or phase",
        ),
        at_most=SURPRISE_LIMIT,
        values={"mode": recipe.pack.mode},
        query=_NEIGHBOURS_PARTED,
    )
