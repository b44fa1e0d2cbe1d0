"""Check that every row is full length, and that every token is in a row or in the ledger."""

from collections.abc import Iterator

from pretok_assets.checking.notes import measured_before_the_cut
from pretok_assets.checking.summaries import dropped_share
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.wording import Wording, counted
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources

_ROW_SUMS = Summary(
    "row_sums",
    divides="packed_rows",
    query="SELECT sum(width)::BIGINT AS tokens FROM _packed_rows",
)
ID_SUMS = Summary(
    "id_sums",
    divides="id_counts",
    query="SELECT item, id, sum(amount)::BIGINT AS amount FROM _id_counts GROUP BY ALL",
)

# One equation for each stage, source and quantity, from the ledger items that the stages declare.
_LEDGER_BALANCES = """
    WITH sums AS (
        SELECT stage AS equation, source, quantity,
               sum(if(flow IN ('receives', 'adds'), amount, 0)) AS went_in,
               sum(if(flow IN ('drops', 'passes'), amount, 0)) AS came_out
        FROM _ledger JOIN _items USING (quantity)
        WHERE asset = counted_by AND (item = name OR starts_with(item, name || '_'))
        GROUP BY ALL
        UNION ALL
        SELECT 'filling rows', '', 'tokens', coalesce(sum(amount), 0),
               (SELECT coalesce(sum(tokens), 0) FROM _row_sums)
        FROM _ledger WHERE asset = 'packed' AND quantity = 'tokens'
            AND item IN ('packed', 'padding'))
    SELECT *, CASE WHEN went_in <> came_out THEN 'does not balance' END AS fault FROM sums
    UNION ALL
    SELECT 'the tail of ' || side, '', 'tokens', $row_length - 1, sum(amount),
           CASE WHEN sum(amount) >= $row_length THEN 'is a whole row or more' END
    FROM _ledger WHERE quantity = 'tokens' AND item = 'tail' GROUP BY side"""

_TOKEN_SHARE = """
    SELECT sum(if(item IN ({part}), amount, 0)) AS tokens, sum(amount) AS out_of,
           tokens / out_of AS figure
    FROM _ledger WHERE asset = 'packed' AND quantity = 'tokens' AND item IN ('packed', {part})
    HAVING out_of > 0"""


_WHY_LOST = {
    "concat": "They are leftovers too short to fill a row, which matter only in a small corpus. "
    "Add text, lower `pack.length`, or set `pack.mode: best_fit` to keep them.",
    "truncate": "They are the ends of documents that are longer than a row. Raise `pack.length`, "
    "or set `pack.mode: chunk` or `best_fit` to keep them.",
}


def _less_padding(mode: str) -> str:
    return "set `pack.mode: concat`" + " or `best_fit`" * (mode != "best_fit")


def checks(recipe: Recipe) -> Iterator[Check]:
    pack = recipe.pack
    yield Check(
        name="row_length",
        description="Every row has exactly `pack.length` tokens, and the documents recorded for "
        "it fit in it.",
        wording=Wording(
            unit="row",
            found="The length, or the record of its documents, is wrong in {some}",
            passed=f"The length is exactly {counted(pack.length, 'token')} in {{all}}",
        ),
        values={"row_length": pack.length, "mode": pack.mode},
        query="""
            SELECT shard, packed_as >> 32 AS bucket, packed_as & 4294967295 AS row, CASE
                WHEN width <> $row_length THEN 'has ' || width || ' tokens'
                WHEN filled NOT BETWEEN if($mode = 'concat', width, 1) AND width
                    THEN 'has spans for ' || filled || ' tokens'
            END AS fault FROM _packed_rows""",
    )
    yield Check(
        name="ledger_balances",
        description="Each document and token that was read is either in a row, or in the ledger "
        "with the reason why it was dropped.",
        wording=Wording(
            unit="sum",
            found="Documents or tokens are unaccounted for: the ledger does not add up in {some}",
            passed="Every document and token that was read is in a row, or in the ledger with the "
            "reason why it was dropped",
        ),
        scope="all",
        values={"row_length": pack.length},
        summaries=(_ROW_SUMS,),
        query=_LEDGER_BALANCES,
    )
    yield Check(
        name="ids_conserved",
        description="Each token id occurs in the rows as often as in the documents, apart from "
        "the tokens that the ledger lists as dropped.",
        wording=Wording(
            unit="token id",
            found="Packing changed how often a token occurs, for {some}",
            passed="Packing neither lost nor added a token: the counts before and after it agree "
            "for {all} in use",
        ),
        scope="all",
        summaries=(ID_SUMS,),
        query="""
            SELECT id, sum(went_in) AS went_in, sum(came_out) AS came_out,
                   CASE WHEN sum(went_in) <> sum(came_out) THEN 'changed in number' END AS fault
            FROM (
                SELECT id, amount AS went_in, 0 AS came_out FROM _id_sums WHERE item = 'fetched'
                UNION ALL SELECT id, 0, amount FROM _id_sums WHERE item <> 'fetched'
                UNION ALL SELECT $pad, amount, 0 FROM _ledger WHERE item = 'padding')
            GROUP BY id""",
    )
    yield Check(
        name="padding_share",
        description="Padding is a small share of the rows' tokens (`checks.max_padding_share`).",
        wording=Wording(
            unit="dataset",
            scale="share",
            found="Padding makes up {tokens} of the {out_of:token} in the rows ({figure:%}), "
            "{limit}",
            passed="The rows hold no padding",
            advice=f"To pad less, {_less_padding(pack.mode)}. To accept it, raise "
            "`checks.max_padding_share`.",
            note=measured_before_the_cut(recipe),
        ),
        blocking=False,
        scope="all",
        at_most=recipe.checks.max_padding_share,
        query=_TOKEN_SHARE.format(part="'padding'"),
    )
    yield Check(
        name="lost_share",
        description="Packing loses few tokens by truncating documents or by dropping leftovers "
        "that do not fill a row (`checks.max_lost_share`).",
        wording=Wording(
            unit="dataset",
            scale="share",
            found="Packing dropped {tokens} of {out_of:token} ({figure:%}), {limit}",
            passed="Packing dropped no token",
            advice=_WHY_LOST["truncate" if pack.mode == "truncate" else "concat"],
            note=measured_before_the_cut(recipe),
        ),
        blocking=False,
        scope="all",
        at_most=recipe.checks.max_lost_share,
        query=_TOKEN_SHARE.format(part="'tail', 'truncated'"),
    )
    if masked_sources(recipe):
        yield Check(
            name="too_long_share",
            description="Few masked conversations are longer than a row (`checks.max_lost_share`).",
            wording=Wording(
                unit="source",
                scale="share",
                found="{source}: the build dropped {documents} of {sampled:conversation} "
                "({figure:%}) as longer than a row, {limit}",
                passed="No masked conversation is longer than a row",
                advice="Raise `pack.length` to keep them, or `checks.max_lost_share` to accept it.",
            ),
            blocking=False,
            scope="all",
            at_most=recipe.checks.max_lost_share,
            query=dropped_share("too_long"),
        )
