"""Check that each near-duplicate resembles a document that is kept, and that few are missed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from pretok_assets.checking.database import Database
from pretok_assets.checking.encoding import SourceTexts
from pretok_assets.checking.summaries import SPANS_BY_TEXT, dropped_share
from pretok_assets.curate.near_duplicates.checks.plain_words import (
    Ngram,
    published_sample,
    read_sample,
    shingles_in,
)
from pretok_assets.engine.check import Check
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

_PAIRS, _BUDGET_BYTES = 100, 2_000_000
_FAULTS = pa.schema({"source": "string", "file": "string", "line": "int64", "fault": "string"})
_whole = partial(Check, scope="all")


def _similarity(one: set[Ngram], other: set[Ngram]) -> float:
    return len(one & other) / max(len(one | other), 1)


def compare_again(database: Database, threshold: float) -> pa.Table:
    """Compare a sample of pairs again: half are the least similar, and half are chosen by hash. A
    pair that does not fit the budget is left out."""
    sample = database.rows(f"""
        (FROM _near_duplicates ORDER BY similarity, text_hash LIMIT {_PAIRS // 2})
        UNION (FROM _near_duplicates ORDER BY hash(text_hash), file LIMIT {_PAIRS // 2})
        ORDER BY text_hash, file, ordinal""")
    blocks = {pair[name] for pair in sample for name in ("block", "kept_block")}
    texts, rows, left = SourceTexts(database, blocks), [], _BUDGET_BYTES
    for pair in sample:
        kept = {"block": pair["kept_block"], "position": pair["kept_position"]}
        both = [
            (r["original"] or r["text"]) if r["gist"] is None else r["gist"]
            for r in map(texts.record, (pair, kept))
        ]
        if (size := sum(map(len, both))) <= left:
            left, found = left - size, _similarity(*map(shingles_in, both))
            is_right = found >= threshold and abs(found - pair["similarity"]) < 1e-6
            rows.append(pair | {"fault": None if is_right else f"has a similarity of {found:.4f}"})
    return pa.Table.from_pylist(rows if sample else [{}], _FAULTS)


def checks(recipe: Recipe) -> Iterator[Check]:
    threshold = {"threshold": recipe.sample.near_dedup}
    yield _whole(
        name="near_a_kept_one",
        description="Each document that is dropped as a near-duplicate is at least as similar as "
        "`sample.near_dedup` to a document that is kept.",
        wording=Wording(
            unit="near-duplicate",
            found="No kept document is similar enough to justify dropping {some}",
            passed="No document was dropped as a near-duplicate unless it is similar enough to "
            "one that is kept",
        ),
        values=threshold,
        query="""
            SELECT source, file, line, CASE
                WHEN similarity < $threshold THEN 'has a similarity of only ' || similarity
                WHEN (kept_block, kept_position) IN (SELECT (block, position) FROM _near_duplicates)
                    THEN 'gives way to a document that is dropped too'
            END AS fault FROM (VALUES (0)) LEFT JOIN _near_duplicates ON true""",
    )
    yield _whole(
        name="similarities_agree",
        description="For a sample of the near-duplicates, a second computation in plain Python "
        "finds the same similarity.",
        wording=Wording(
            unit="near-duplicate",
            found="A second computation gives another similarity for {some} sampled",
            passed="A second computation confirms the similarity of every near-duplicate that it "
            f"sampled, which is up to {_PAIRS} of those found",
        ),
        values=threshold,
        evidence=compare_again,
        query="FROM evidence",
    )


def decision_checks(recipe: Recipe) -> Iterator[Check]:
    yield _whole(
        name="near_duplicate_share",
        description="Near-duplicates do not take much of a source "
        "(`checks.max_near_duplicate_share`).",
        wording=Wording(
            unit="source",
            scale="share",
            found="{source}: the build dropped {documents} of {sampled:document} ({figure:%}) "
            "as near-duplicates, {limit}",
            passed="No document was dropped as a near-duplicate",
            advice='They may only share boilerplate: run `pretok sql RECIPE "FROM '
            'near_duplicates"` and read some. Then raise `sample.near_dedup`, or if they are '
            "copies, `checks.max_near_duplicate_share`.",
        ),
        blocking=False,
        at_most=recipe.checks.max_near_duplicate_share,
        query=dropped_share("near_duplicate"),
    )


def _surely_found(threshold: float) -> float:
    """The similarity at which MinHash all but never misses a pair."""
    return max(threshold, 0.95)


def find_near_copies(database: Database, threshold: float) -> pa.Table:
    """Whether each sampled document has a near-copy in the sample. Copies that are all in different
    validation sets do not count, because each set is deduplicated by itself."""
    sample: list[tuple[set[Ngram], dict[str, Any]]] = [
        (shingles_in(document["text"]), document) for document in read_sample(database, "compared")
    ]
    sample.sort(key=lambda pair: len(pair[0]))
    least, rows = _surely_found(threshold), []
    for number, (ngrams, document) in enumerate(sample):
        splits = list(document["splits"]) if ngrams else []
        for smaller, other in sample[:number] if ngrams else ():
            if len(smaller) >= least * len(ngrams) and _similarity(smaller, ngrams) >= least:
                splits += other["splits"]
        is_apart = all(s.startswith("validation_") for s in splits) and len({*splits}) == len(
            splits
        )
        rows.append({"is_near": len(splits) > 1 and not is_apart})
    return pa.Table.from_pylist(rows, pa.schema({"is_near": pa.bool_()}))


# An exact copy has the same hash as the document that is kept, and the provenance may have no file
# names to tell them apart. So for exact copies the query tests that the text is there only once.
_NONE_PUBLISHED = """
    WITH copied AS (
        SELECT text_hash FROM _spans_by_text
        SEMI JOIN (FROM _near_duplicates WHERE text_hash = kept_text_hash) USING (text_hash)
        GROUP BY text_hash, copy, document_offset, if(starts_with(split, 'validation_'), split, '')
        HAVING count(*) > 1),
    dropped AS (SELECT (source, text_hash) FROM _near_duplicates WHERE text_hash <> kept_text_hash)
    SELECT shard, split, idx, source, file, line, CASE
        WHEN text_hash IN (FROM copied) OR (source, text_hash) IN (FROM dropped)
        THEN 'is a near-duplicate' END AS fault
    FROM _spans_by_text"""


def published_checks(recipe: Recipe) -> Iterator[Check]:
    yield _whole(
        name="near_duplicates_gone",
        description="No document that was found to be a near-duplicate is in the published files.",
        wording=Wording(
            unit="document part",
            found="Text that was found to be a near-duplicate is still published, in {some}",
            passed="No document that was found to be a near-duplicate is in the published files",
        ),
        needs_store=True,
        summaries=(SPANS_BY_TEXT,),
        divides=SPANS_BY_TEXT.name,
        query=_NONE_PUBLISHED,
    )
    yield _whole(
        name="no_near_copies",
        description="In a sample of the published documents, a second search in plain Python finds "
        "at most two documents, or 1%, with a similarity of "
        f"{_surely_found(recipe.sample.near_dedup or 1):g} or more to another.",
        wording=Wording(
            unit="sample",
            scale="share",
            found="A second search finds a near-copy of {near} of the {sampled:published "
            "document} sampled ({figure:%}), {limit}",
            passed="A second search finds no near-copies in a sample of the published documents",
            excuse="It is let through because the search for near-duplicates may miss one pair by "
            "chance.",
        ),
        needs_store=True,
        at_most=0.01,
        values={"threshold": recipe.sample.near_dedup},
        evidence=find_near_copies,
        summaries=published_sample("compared", recipe.sources),
        query="""
            SELECT count(*) AS sampled, count(*) FILTER (is_near) AS near,
                   near / sampled AS figure, near BETWEEN 1 AND 2 AS excused
            FROM evidence HAVING sampled > 0""",
    )
