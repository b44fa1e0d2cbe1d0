"""Check a dataset against the run that it continues, from the provenance of the two alone.

A span's `copy` says how often its tokens have come before. `no_hidden_repeat` proves that this
counts the earlier run, and under a mix `unseen_first` that no copy came before its turn.
"""

import math
from collections.abc import Iterator
from functools import partial

from pretok_assets.checking.summaries import SPANS_BY_TEXT
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

_BOTH = Summary(
    "both_runs",
    is_by_text=True,
    divides=("provenance", "history"),
    query=f"""
        SELECT true AS is_new, * EXCLUDE id FROM ({SPANS_BY_TEXT.query})
        UNION ALL BY NAME SELECT false AS is_new, * FROM _history""",
)

_REPEATS = """
    WITH now AS NOT MATERIALIZED (
        SELECT *, document_offset AS start, document_offset + length AS stop FROM _both_runs
        WHERE split = 'train' AND is_new),
    marks AS (
        SELECT text_hash, unnest([document_offset, document_offset + length]) AS place,
               unnest([1, -1]) AS step
        FROM _both_runs WHERE split = 'train' AND NOT is_new),
    before AS (
        SELECT text_hash AS seen_hash, place, lead(place) OVER along AS next_place,
               sum(step) OVER along::INT AS times
        FROM marks WINDOW along AS (PARTITION BY text_hash ORDER BY place, step)
        QUALIFY times > 0 AND next_place > place)
    SELECT shard, idx, source, file, line, CASE
        WHEN times IS NOT NULL THEN 'was trained on more often than its provenance says'
        WHEN copy >= ($passes::BIGINT[])[list_position($sources::VARCHAR[], source)]
            THEN 'comes more often than `repeat` asks'
    END AS fault
    FROM now LEFT JOIN before
        ON seen_hash = text_hash AND place < stop AND next_place > start AND times > copy
    UNION ALL SELECT shard, idx, source, file, line, 'is there twice as the same copy'
    FROM now WHERE file <> '' QUALIFY start < lag(stop) OVER (
        PARTITION BY text_hash, source, file, ordinal, copy ORDER BY start, idx)"""

_HELD_OUT = """
    WITH before AS (
        SELECT text_hash, bool_or(split = 'train') AS was_trained,
               bool_or(split <> 'train') AS was_held_out
        FROM _both_runs WHERE NOT is_new GROUP BY text_hash)
    SELECT shard, split, idx, source, file, line, CASE
        WHEN split = 'train' AND was_held_out THEN 'was held out before'
        WHEN split <> 'train' AND was_trained THEN 'was trained on before'
    END AS fault FROM _both_runs LEFT JOIN before USING (text_hash) WHERE is_new"""


def published_checks(recipe: Recipe) -> Iterator[Check]:
    by_text = partial(Check, scope="all", summaries=(_BOTH,), divides=_BOTH.name)
    passes = {
        source.name: math.ceil(recipe.sample.fraction * source.repeat)
        for source in recipe.sources
        if not (recipe.mix or isinstance(source.repeat, str))
    }
    yield by_text(
        name="no_hidden_repeat",
        description="Each token that the run in `continue_from` trained on comes again only as a "
        "repeat that `repeat` or a later epoch of the mix asks for.",
        wording=Wording(
            unit="document part",
            found="Text is repeated without being asked for, counting the earlier run, in {some}",
            passed="Counting the earlier run, no token comes more often than the recipe asks",
        ),
        values={"sources": list(passes), "passes": list(passes.values())},
        query=_REPEATS,
    )
    yield by_text(
        name="held_out_kept",
        description="No text that the run in `continue_from` held out is in train, and none that "
        "it trained on is held out.",
        wording=Wording(
            unit="document part",
            found="Text has moved between train and a held-out set since the earlier run, in "
            "{some}",
            passed="No text has moved between train and a held-out set since the earlier run",
        ),
        query=_HELD_OUT,
    )
