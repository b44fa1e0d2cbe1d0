"""Check that the benchmarks can be looked for, and what becomes of the documents that leak them."""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checking.summaries import dropped_share
from pretok_assets.engine.check import Check, Query, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import validation_sides

_whole = partial(Check, scope="all")


def benchmark_checks(recipe: Recipe) -> Iterator[Check]:
    yield _whole(
        name="items_indexed",
        description="At least half of each benchmark's items have the 8 words that are needed to "
        "look for them.",
        wording=Wording(
            unit="benchmark",
            found="{benchmark}: the search for leaks covers only {long_enough} of {items:item}, "
            "as the others are too short to look for",
            passed="At least half of each benchmark's items are long enough to look for",
            advice="Give `template` a list, with the question alone and also the question joined "
            "to its answer.",
        ),
        blocking=False,
        worst_first="long_enough / greatest(items, 1), benchmark",
        values={"names": [each.name for each in recipe.decontaminate]},
        query="""
            SELECT benchmark, count(ngrams) AS items, count(*) FILTER (ngrams > 0) AS long_enough,
                   CASE WHEN long_enough = 0 OR 2 * long_enough < items
                       THEN 'has too few long items' END AS fault
            FROM (SELECT unnest($names) AS benchmark) LEFT JOIN _benchmarks USING (benchmark)
            GROUP BY benchmark""",
    )


_DROPPED = Summary(
    "leaks_dropped",
    divides="dropped",
    query="SELECT source, file, ordinal FROM _dropped WHERE reason = 'contaminated'",
)
BY_BENCHMARK = Query(
    summaries=(_DROPPED,),
    query="""
        SELECT benchmark, count(DISTINCT (item_file, item_ordinal, item_field)) AS items_found,
               count(DISTINCT (source, file, ordinal)) FILTER (is_dropped) AS documents_dropped
        FROM _contamination LEFT JOIN (SELECT *, true AS is_dropped FROM _leaks_dropped)
            USING (source, file, ordinal)
        GROUP BY benchmark""",
)


def decision_checks(recipe: Recipe) -> Iterator[Check]:
    """These run with `mixed`, because only that stage knows which documents are for training."""
    if blocked := [each.name for each in recipe.decontaminate if each.action == "block"]:
        yield _whole(
            name="no_blocked_leak",
            description="No training document holds an item of a benchmark that has `action: "
            "block`.",
            wording=Wording(
                unit="leak",
                found="The training documents hold {offending:leak} of a benchmark that has "
                "`action: block`",
                passed="No training document holds an item of a benchmark that has `action: block`",
                advice='Run `pretok sql RECIPE "FROM contamination"` to list them. Then remove '
                "those documents, or set `action: drop` on the benchmark.",
            ),
            values={"blocked": blocked},
            summaries=(_DROPPED,),
            query="""
                SELECT source, file, line, CASE WHEN source IS NOT NULL THEN format(
                    'leaks {} ({}, line {})', benchmark, item_file, item_line) END AS fault
                FROM (SELECT unnest($blocked) AS benchmark) LEFT JOIN (
                    FROM _contamination SEMI JOIN _leaks_dropped USING (source, file, ordinal))
                    USING (benchmark)""",
        )
    yield _whole(
        name="contaminated_share",
        description="Few of a source's documents are dropped for holding a benchmark item "
        "(`checks.max_contaminated_share`).",
        wording=Wording(
            unit="source",
            scale="share",
            found="{source}: the build dropped {documents} of {sampled:document} ({figure:%}) "
            "for holding a benchmark item, {limit}",
            passed="No document was dropped for holding a benchmark item",
            advice='Some items may be common text: run `pretok sql RECIPE "FROM '
            'contamination"` to see which. If the leaks are real, raise '
            "`checks.max_contaminated_share`.",
        ),
        blocking=False,
        at_most=recipe.checks.max_contaminated_share,
        query=dropped_share("contaminated"),
    )


_LEAKING_TEXTS = Summary(
    "leaking_texts", divides="contamination", query="SELECT DISTINCT text_hash FROM _contamination"
)


def published_checks(recipe: Recipe) -> Iterator[Check]:
    yield _whole(
        name="leaks_gone",
        description="No document that was found to hold a benchmark item is in the train files.",
        wording=Wording(
            unit="document part",
            found="Text that was found to hold a benchmark item is still in train, in {some}",
            passed="No document that was found to hold a benchmark item is in train",
        ),
        needs_store=True,
        summaries=(_LEAKING_TEXTS,),
        divides="provenance",
        query="""
            SELECT shard, idx, source, file, line, CASE
                WHEN text_hash IN (FROM _leaking_texts) THEN 'leaks a benchmark'
            END AS fault FROM _spans WHERE split = 'train'""",
    )
    if recipe.split.test_fraction or validation_sides(recipe):
        yield _whole(
            name="held_out_leaks",
            description="No test or validation set holds a benchmark item.",
            wording=Wording(
                unit="document part",
                found="A held-out set holds benchmark items, in {offending:document part}",
                passed="No test or validation set holds a benchmark item",
                advice="Those documents were kept, so a loss on the set partly measures the "
                'benchmark. Run `pretok sql RECIPE "FROM contamination WHERE NOT dropped"` to list '
                "them, and `remove` takes them out.",
            ),
            blocking=False,
            needs_store=True,
            summaries=(_LEAKING_TEXTS,),
            divides="provenance",
            query="""
                SELECT split, idx, source, file, line, CASE
                    WHEN text_hash IN (FROM _leaking_texts) THEN 'leaks a benchmark'
                END AS fault
                FROM (VALUES (0)) LEFT JOIN (FROM _spans WHERE split <> 'train') ON true""",
        )
