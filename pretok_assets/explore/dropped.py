"""Examples of what each rule dropped. The stored text is read only until there are enough."""

import re
from difflib import SequenceMatcher

from pretok_assets.checking.database import connect
from pretok_assets.checking.encoding import SourceTexts
from pretok_assets.checking.selection import select_all
from pretok_assets.engine.check import Row
from pretok_assets.engine.state import State

_EXAMPLES, _CHARACTERS = 10, 4000
_RULES = """
    SELECT source, reason FROM _dropped WHERE "offset" = 0
    UNION SELECT source, reason FROM _examples ORDER BY ALL"""
_OF_RULE = "WHERE source = $source AND reason = $reason"
_WHOLE = f"""SELECT file, ordinal, evidence FROM _dropped {_OF_RULE} AND "offset" = 0"""
_FILTERED = f"FROM _filtered {_OF_RULE} ORDER BY text_hash LIMIT {_EXAMPLES}"
_SAMPLED = f"""
    WITH few AS MATERIALIZED ({_WHOLE} LIMIT 10000)
    FROM (
        SELECT source, file, line, id, ordinal, text FROM _sampled_subset
        WHERE coalesce(
            source = $source AND (file, ordinal) IN (SELECT (file, ordinal) FROM few), false)
        LIMIT {_EXAMPLES})
    JOIN few USING (file, ordinal) ORDER BY file, ordinal"""
_NEAR = f"""
    FROM _near_duplicates JOIN ({_WHOLE}) USING (file, ordinal) WHERE source = $source
    ORDER BY text_hash LIMIT {_EXAMPLES}"""

Marked = list[tuple[str, bool]]
"""The pieces of a text, each with whether the text beside it lacks that piece."""


def list_rules(state: State) -> list[Row]:
    with connect(state.context, select_all(state)) as database:
        return database.rows(_RULES)


def examples_of(state: State, source: str, reason: str) -> list[Row]:
    """Each has an origin, `evidence` and `marked`. A near-duplicate has `kept_marked` too."""
    rule = {"source": source, "reason": reason}
    with connect(state.context, select_all(state)) as database:
        database.copies.stop_fetching()
        if reason != "near_duplicate" or not state.context.recipe.sample.near_dedup:
            rows = database.rows(_FILTERED if reason.startswith("filtered") else _SAMPLED, rule)
            return [row | {"marked": [(_cut(row["text"]), False)]} for row in rows]
        rows = database.rows(_NEAR, rule)
        texts = SourceTexts(database, {row[k] for row in rows for k in ("block", "kept_block")})
        for row in rows:
            kept = {"block": row["kept_block"], "position": row["kept_position"]}
            both = (_cut(texts.record(each)["text"]) for each in (row, kept))
            row["marked"], row["kept_marked"] = _compared(*both)
        return rows


def _cut(text: str) -> str:
    return text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS)


def _compared(one: str, other: str) -> tuple[Marked, Marked]:
    left, right = (re.findall(r"\s*\S{1,20}|\s+", text) for text in (one, other))
    changes = SequenceMatcher(None, left, right).get_opcodes()
    return (
        [("".join(left[i:j]), tag != "equal") for tag, i, j, _, _ in changes if j > i],
        [("".join(right[i:j]), tag != "equal") for tag, _, _, i, j in changes if j > i],
    )
