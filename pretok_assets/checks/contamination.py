"""Check that the benchmarks were read as asked, that the dropped documents really leak them, and
that no leak is left."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from pretok_assets.checks.encoding import SourceTexts
from pretok_assets.checks.plain_leaks import leaked_by
from pretok_assets.checks.plain_words import BUDGET_BYTES, published_sample, read_sample
from pretok_assets.checks.summaries import dropped_share
from pretok_assets.engine.check import Check, Query, Summary
from pretok_assets.engine.database import Database
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

_DOCUMENTS = 100
FAULTS = pa.schema({"source": "string", "file": "string", "line": "int64", "fault": "string"})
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


def _some_leaks(view: str) -> str:
    """A sample of the leaks: half are those with the lowest scores, and half are chosen by hash."""
    return f"""
        (FROM {view} ORDER BY score, text_hash, item_ordinal LIMIT {_DOCUMENTS // 2})
        UNION (FROM {view} ORDER BY hash(text_hash, item_ordinal) LIMIT {_DOCUMENTS // 2})
        ORDER BY text_hash, file, ordinal"""


def score_again(database: Database) -> pa.Table:
    """Score a sample of the leaks again. A document that does not fit the budget is left out."""
    sample = database.rows(_some_leaks("_some_leaks"))
    stored = SourceTexts(database, {leak["block"] for leak in sample})
    texts, left = dict[bytes, str](), 2 * BUDGET_BYTES
    for leak in sample:
        if leak["text_hash"] not in texts and len(text := stored.record(leak)["text"]) <= left:
            texts[leak["text_hash"]], left = text, left - len(text)
    leaked = dict(zip(texts, leaked_by(database, [*texts.values()]) if texts else [], strict=True))
    rows = []
    for leak in (leak for leak in sample if leak["text_hash"] in texts):
        item = leak["benchmark"], leak["item_file"], leak["item_ordinal"], leak["item_field"]
        is_right = abs(leaked[leak["text_hash"]].get(item, -1) - leak["score"]) < 1e-6
        rows.append(leak | {"fault": None if is_right else "does not hold that share of the item"})
    return pa.Table.from_pylist(rows if sample else [{}], FAULTS)


def checks(recipe: Recipe) -> Iterator[Check]:
    yield _whole(
        name="scores_agree",
        description="For a sample of the leaks, a second computation in plain Python finds the "
        "same share of the benchmark item in the document.",
        wording=Wording(
            unit="leak",
            found="A second computation gives another score for {some} sampled",
            passed=f"A second computation confirms the score of every leak that it sampled, which "
            f"is up to {_DOCUMENTS} of those found",
        ),
        evidence=score_again,
        summaries=(
            Summary("some_leaks", divides="contamination", query=_some_leaks("_contamination")),
        ),
        query="FROM evidence",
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
               count(DISTINCT (source, file, ordinal))
                   FILTER ((source, file, ordinal) IN (SELECT own FROM _leaks_dropped own))
                   AS documents_dropped
        FROM _contamination GROUP BY benchmark""",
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


def find_leaks(database: Database) -> pa.Table:
    sample = [each for each in read_sample(database, "searched") if "train" in each["splits"]]
    leaked = leaked_by(database, [document["text"] for document in sample])
    rows = [
        document | {"fault": f"leaks {min(items)[0]}" if items else None}
        for document, items in zip(sample, leaked, strict=True)
    ]
    return pa.Table.from_pylist(rows, FAULTS)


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
    yield _whole(
        name="no_leak_left",
        description="In a sample of the training documents, a second search in plain Python finds "
        "no benchmark item.",
        wording=Wording(
            unit="training document",
            found="A second search finds a benchmark item in {some} sampled",
            passed="A second search finds no benchmark item in a sample of {examined:training "
            "document}",
        ),
        needs_store=True,
        evidence=find_leaks,
        summaries=published_sample("searched", recipe.sources),
        query="FROM evidence",
    )
