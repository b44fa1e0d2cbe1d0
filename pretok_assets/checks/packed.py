"""Check that every row is full length, and that every token is in a row or in the ledger."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from pretok_assets.checks.draws import SOME_ROWS, draw_rows_again
from pretok_assets.checks.encoding import spell_tokens
from pretok_assets.checks.notes import measured_before_the_cut
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.database import Database
from pretok_assets.engine.wording import Wording, counted
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.sides import is_mixed, validation_sides

_ROW_SUMS = Summary(
    "row_sums",
    divides="packed_rows",
    query="""
        SELECT sum(width)::BIGINT AS tokens, count(*) FILTER (2 * filled <= width) AS half_empty
        FROM _packed_rows""",
)
_IDS_IN, IDS_OUT = (
    Summary(
        f"{kind}_sums",
        divides=kind,
        query=f"SELECT item, id, sum(amount)::BIGINT AS amount FROM _{kind} GROUP BY ALL",
    )
    for kind in ("ids_in", "ids_out")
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
    SELECT 'tails', '', 'tokens', sum(if(quantity = 'buckets', amount, 0)) * ($row_length - 1) AS a,
           sum(if(quantity = 'tokens' AND item = 'tail', amount, 0)) AS b,
           CASE WHEN b > a THEN 'lose a whole row or more per bucket' END
    FROM _ledger WHERE asset = 'packed'"""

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
        values={"is_mixed": is_mixed(recipe)},
        summaries=(_IDS_IN, IDS_OUT),
        query="""
            SELECT id, sum(went_in) AS went_in, sum(came_out) AS came_out,
                   CASE WHEN sum(went_in) <> sum(came_out) THEN 'changed in number' END AS fault
            FROM (
                SELECT id, amount AS went_in, 0 AS came_out FROM _ids_in_sums WHERE NOT $is_mixed
                UNION ALL SELECT id, amount, 0 FROM _ids_out_sums WHERE item = 'fetched'
                UNION ALL SELECT id, 0, amount FROM _ids_out_sums WHERE item <> 'fetched'
                UNION ALL SELECT $pad, amount, 0 FROM _ledger WHERE item = 'padding')
            GROUP BY id""",
    )
    yield from _setting_checks(recipe)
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


def _geometry(database: Database, **_: object) -> pa.Table:
    return pa.Table.from_pylist([vars(database.context.sizes.geometry)])


_BUCKETS = """
    WITH sides AS (
        SELECT side, sum(amount) FILTER (quantity = 'buckets') AS buckets,
               sum(amount) FILTER (quantity = 'tokens' AND counts) AS tokens,
               coalesce(sum(amount) FILTER (quantity = 'documents' AND counts), 0) AS documents
        FROM (SELECT *, asset = $counted_by AS counts FROM _ledger WHERE side <> '')
        GROUP BY side HAVING tokens > 0 OR buckets > 0)
    SELECT side, buckets, greatest(
               ceil(tokens / bucket_tokens), ceil((tokens // $length + documents) / bucket_spans),
               least($shards, tokens // $length // min_bucket_rows)) AS expected,
           CASE WHEN buckets IS DISTINCT FROM expected THEN 'has other buckets' END AS fault
    FROM sides, evidence"""

# `best_fit` would have joined two half-empty rows of one window, so each window has at most one.
# When a phase ends inside a document, the rest of it takes up a place in a window of the next
# phase. The ledger does not count it as a document there, so `$remainders` allows for those.
_HALF_EMPTY = """
    SELECT *, CASE WHEN half_empty_rows > windows THEN 'documents do not share rows' END AS fault
    FROM (SELECT sum(half_empty) AS half_empty_rows FROM _row_sums), (
        SELECT sum(if(quantity = 'documents', amount / window_documents, amount))
            + $remainders / min(window_documents) AS windows
        FROM _ledger, evidence
        WHERE asset = 'packed' AND item = 'packed' AND quantity IN ('documents', 'buckets'))"""


def _setting_checks(recipe: Recipe) -> Iterator[Check]:
    pack, whole = recipe.pack, partial(Check, scope="all")
    counted_by = "mixed" if is_mixed(recipe) else "tokenized"
    skipping = [source.name for source in recipe.sources if source.on_bad_record == "skip"]
    skipping_files = [source.name for source in recipe.sources if source.on_bad_file == "skip"]
    filtering = [source.name for source in recipe.sources if source.where]
    yield whole(
        name="drops_asked_for",
        description="Nothing is skipped, truncated or otherwise dropped unless the recipe asks "
        "for it.",
        wording=Wording(
            unit="ledger line",
            found="Something was dropped that the recipe does not ask to drop, according to "
            "{offending:line} of the ledger",
            passed="Nothing was skipped, truncated or dropped unless the recipe asks for it",
        ),
        values={"skipping": skipping, "skipping_files": skipping_files, "filtering": filtering}
        | {"dedup": recipe.sample.dedup, "mode": pack.mode}
        | {"has_phases": bool(recipe.mix), "has_sets": bool(validation_sides(recipe))}
        | {"near": bool(recipe.sample.near_dedup), "has_benchmarks": bool(recipe.decontaminate)},
        query="""
            SELECT shard, asset, source, quantity, item, amount, CASE WHEN
                starts_with(item, 'skipped_') AND NOT list_contains($skipping::VARCHAR[], source)
                OR item = 'bad' AND NOT list_contains($skipping_files::VARCHAR[], source)
                OR item = 'filtered' AND NOT list_contains($filtering::VARCHAR[], source)
                OR item = 'duplicate' AND NOT $dedup
                OR item = 'near_duplicate' AND NOT $near
                OR item = 'contaminated' AND NOT $has_benchmarks
                OR item = 'truncated' AND $mode <> 'truncate'
                OR item = 'tail' AND ($mode <> 'concat' OR starts_with(side, 'phase_'))
                OR item = 'not_mixed' AND NOT $has_phases
                OR item = 'held_out' AND NOT $has_sets
            THEN 'was not asked for' END AS fault FROM _ledger""",
    )
    yield whole(
        name="bucket_count",
        description="Each split or phase is packed in as many buckets as its size and `shards` "
        "call for.",
        wording=Wording(
            unit="split",
            found="{side} was packed in {buckets:bucket}, where its size and `shards` call for "
            "{expected}",
            passed="Each split or phase was packed in as many buckets as its size and `shards` "
            "call for",
        ),
        values={"shards": recipe.shards, "length": pack.length, "counted_by": counted_by},
        evidence=_geometry,
        query=_BUCKETS,
    )
    yield whole(
        name="row_draws",
        description="For a sample of rows, `seed` gives the same place in the shuffle again.",
        wording=Wording(
            unit="row",
            found="The place in the shuffle does not follow from the seed for {some} sampled",
            passed="The place in the shuffle follows from the seed for {all} sampled",
        ),
        values={"seed": recipe.seed},
        evidence=draw_rows_again,
        summaries=(SOME_ROWS,),
        query="FROM evidence",
    )
    if pack.pads:
        yield whole(
            name="pad_as_named",
            description="The padding is the token that `pack.pad` names.",
            wording=Wording(
                unit="token",
                found="The padding is not the token that `pack.pad` asks for",
                passed="The padding is the token that `pack.pad` asks for",
            ),
            values={"named": {"pad": pack.pad}},
            evidence=spell_tokens,
            query="FROM evidence",
        )
    if pack.mode == "best_fit":
        yield whole(
            name="rows_shared",
            description="Under `best_fit`, short documents share rows: each window of documents "
            "that are packed together leaves at most one row half empty.",
            wording=Wording(
                unit="dataset",
                found="Packing left {half_empty_rows:row} at least half empty, which is more than "
                "`best_fit` can leave",
                passed="Short documents share rows, as `best_fit` promises",
            ),
            values={"remainders": sum(len(phase.weights) for phase in recipe.mix[1:])},
            evidence=_geometry,
            summaries=(_ROW_SUMS,),
            query=_HALF_EMPTY,
        )
