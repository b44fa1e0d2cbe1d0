"""Is every row full length, and every token either in a row or in the ledger?"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from pretok_assets.checks.draws import SOME_ROWS, draw_rows_again
from pretok_assets.checks.encoding import spell_tokens
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.database import Database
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


def checks(recipe: Recipe) -> Iterator[Check]:
    pack = recipe.pack
    yield Check(
        name="row_length",
        description="Every row has exactly `pack.length` tokens, and spans that fit it.",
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
        description="Each document and token that was read is in a row or has a reason not to be.",
        scope="all",
        values={"row_length": pack.length},
        summaries=(_ROW_SUMS,),
        query=_LEDGER_BALANCES,
    )
    yield Check(
        name="ids_conserved",
        description="Each id is in the rows as often as it went in, less what the ledger dropped.",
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
        description="Little of the rows is padding (`checks.max_padding_share`).",
        blocking=False,
        scope="all",
        at_most=recipe.checks.max_padding_share,
        query=_TOKEN_SHARE.format(part="'padding'"),
    )
    yield Check(
        name="lost_share",
        description="Packing loses few tokens to tails and truncation (`checks.max_lost_share`).",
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

# Two rows of one window that were both half empty would have been one. What a phase leaves of a
# document takes a place in a window of the next, without counting as a document there.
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
        description="Only the recipe has anything skipped, truncated or otherwise dropped.",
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
        description="Each side has the buckets that its size and `shards` give.",
        values={"shards": recipe.shards, "length": pack.length, "counted_by": counted_by},
        evidence=_geometry,
        query=_BUCKETS,
    )
    yield whole(
        name="row_draws",
        description="A sample of rows is ordered as `seed` decides.",
        values={"seed": recipe.seed},
        evidence=draw_rows_again,
        summaries=(SOME_ROWS,),
        query="FROM evidence",
    )
    if pack.pads:
        yield whole(
            name="pad_as_named",
            description="The padding is the token that `pack.pad` names.",
            values={"named": {"pad": pack.pad}},
            evidence=spell_tokens,
            query="FROM evidence",
        )
    if pack.mode == "best_fit":
        yield whole(
            name="rows_shared",
            description="At most one row of each window of documents is half empty.",
            values={"remainders": sum(len(phase.weights) for phase in recipe.mix[1:])},
            evidence=_geometry,
            summaries=(_ROW_SUMS,),
            query=_HALF_EMPTY,
        )
