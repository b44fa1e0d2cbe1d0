"""Did reading keep what it should, and lose little?"""

from collections.abc import Iterator
from functools import partial

from pretok_assets.quality.check import SURPRISE_LIMIT, Check
from pretok_assets.recipe import Recipe

_check = partial(Check, asset="sampled_subset")
_DUPLICATES_COUNTED_AMONG = 2_000_000


def checks(recipe: Recipe) -> Iterator[Check]:
    limits = recipe.checks
    yield _check(
        name="kept_share",
        description="The share of documents kept agrees with `fraction` and `repeat`. The figure "
        "is how unlikely it is, in powers of ten.",
        # With `dedup`, all copies of a text are kept or dropped together, so chance is larger.
        blocking=not recipe.sample.dedup,
        at_most=SURPRISE_LIMIT,
        query="""
            SELECT shard, source, offered, kept / offered AS kept_share, expected,
                   surprise(offered, kept / offered, expected) AS figure
            FROM (
                SELECT shard, source, least(rate, 1) AS expected,
                       sum(if(item = 'sampled', amount, 0)) AS kept, sum(amount) AS offered
                FROM _ledger JOIN _sources USING (source)
                WHERE quantity = 'documents' AND item IN ('sampled', 'not_sampled')
                GROUP BY ALL)""",
    )
    skipped_share, allowance = limits.skipped_limit
    yield _check(
        name="skipped_records",
        description="Bad records are a small share of each source in each shard "
        "(`checks.max_skipped_share`). The view `skipped` lists them.",
        at_most=skipped_share,
        query=f"""
            SELECT shard, source, skipped, read, first_skipped,
                   if(skipped > {allowance}, skipped / read, 0) AS figure
            FROM (
                SELECT shard, source, sum(amount) AS read FROM _ledger
                WHERE item = 'read' GROUP BY ALL)
            LEFT JOIN (
                SELECT shard, source, count(*) AS skipped,
                       first(file || ', line ' || line || ': ' || reason) AS first_skipped
                FROM _skipped GROUP BY ALL) USING (shard, source)""",
    )
    if not recipe.sample.dedup:
        yield _check(
            name="duplicate_share",
            description="Few documents are exact duplicates (`checks.max_duplicate_share`). "
            "Beyond two million documents it is estimated from a sample of the texts.",
            blocking=False,
            scope="all",
            at_most=limits.max_duplicate_share,
            query=f"""
                SELECT count(*) AS documents, count(DISTINCT text_hash) AS distinct_texts,
                       1 - distinct_texts / documents AS figure
                FROM _text_hashes
                WHERE hash(text_hash) % (
                    SELECT 1 + count(*) // {_DUPLICATES_COUNTED_AMONG} FROM _text_hashes) = 0
                HAVING documents > 0""",
        )
