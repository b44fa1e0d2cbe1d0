"""Is every row full length, and every token either in a row or in the ledger?"""

from collections.abc import Iterator
from functools import partial

from pretok_assets.quality.check import Check
from pretok_assets.recipe import Recipe

_check = partial(Check, asset="packed")

# Each equation moves a quantity from what came in (+1) to what went out (-1).
_LEDGER_BALANCES = """
    WITH terms(equation, asset, items, sign) AS (VALUES
        ('reading', 'sampled_subset', 'read', 1),
        ('reading', 'sampled_subset', 'empty|skipped_.*|not_sampled', -1),
        ('reading', 'tokenized', 'encoded', -1),
        ('tokenizing', 'tokenized', 'encoded|repeated', 1),
        ('tokenizing', 'tokenized', 'too_short|duplicate|tokenized', -1),
        ('packing', 'tokenized', 'tokenized', 1),
        ('packing', 'packed', 'duplicate|tail|truncated|packed', -1)),
    sums AS (
        SELECT equation, source, quantity, sum(if(sign > 0, amount, 0)) AS went_in,
               sum(if(sign < 0, amount, 0)) AS came_out
        FROM _ledger JOIN terms ON terms.asset = _ledger.asset AND regexp_full_match(item, items)
        WHERE quantity = 'documents' OR (quantity = 'tokens' AND equation <> 'reading')
        GROUP BY ALL
        UNION ALL
        SELECT 'filling rows', '', 'tokens', coalesce(sum(amount), 0),
               (SELECT coalesce(sum(width), 0) FROM _packed_rows)
        FROM _ledger WHERE asset = 'packed' AND quantity = 'tokens'
            AND item IN ('packed', 'padding'))
    SELECT *, CASE WHEN went_in <> came_out THEN 'does not balance' END AS fault FROM sums
    UNION ALL
    SELECT 'tails', '', 'tokens', sum(if(quantity = 'buckets', amount, 0)) * ($row_length - 1) AS a,
           sum(if(quantity = 'tokens' AND item = 'tail', amount, 0)) AS b,
           CASE WHEN b > a THEN 'lose a whole row or more per bucket' END
    FROM _ledger WHERE asset = 'packed'"""

_TOKEN_SHARE = """
    SELECT sum(if(item IN ({part}), amount, 0)) AS tokens, sum(amount) AS out_of,
           tokens / out_of AS figure
    FROM _ledger WHERE asset = 'packed' AND quantity = 'tokens' AND item IN ('packed', {part})
    HAVING out_of > 0"""


def checks(recipe: Recipe) -> Iterator[Check]:
    yield _check(
        name="row_length",
        description="Every row has exactly `pack.length` tokens, and spans that fit it.",
        query="""
            SELECT shard, packed_as >> 32 AS bucket, packed_as & 4294967295 AS row, CASE
                WHEN width <> $row_length THEN 'has ' || width || ' tokens'
                WHEN filled NOT BETWEEN if($mode = 'concat', width, 1) AND width
                    THEN 'has spans for ' || filled || ' tokens'
            END AS fault FROM _packed_rows""",
    )
    yield _check(
        name="ledger_balances",
        description="Each document and token that was read is in a row or has a reason not to be.",
        scope="all",
        query=_LEDGER_BALANCES,
    )
    yield _check(
        name="ids_conserved",
        description="Each id is in the rows as often as it went in, less what the ledger dropped.",
        scope="all",
        query="""
            SELECT id, sum(went_in) AS went_in, sum(came_out) AS came_out,
                   CASE WHEN sum(went_in) <> sum(came_out) THEN 'changed in number' END AS fault
            FROM (
                SELECT id, amount AS went_in, 0 AS came_out FROM _ids_in
                UNION ALL SELECT id, 0, amount FROM _ids_out
                UNION ALL SELECT $pad, amount, 0 FROM _ledger WHERE item = 'padding')
            GROUP BY id""",
    )
    yield _check(
        name="padding_share",
        description="Little of the rows is padding (`checks.max_padding_share`).",
        blocking=False,
        scope="all",
        at_most=recipe.checks.max_padding_share,
        query=_TOKEN_SHARE.format(part="'padding'"),
    )
    yield _check(
        name="lost_share",
        description="Packing loses few tokens to tails and truncation (`checks.max_lost_share`).",
        blocking=False,
        scope="all",
        at_most=recipe.checks.max_lost_share,
        query=_TOKEN_SHARE.format(part="'tail', 'truncated'"),
    )
