"""Repeat a sample of the seed's decisions with plain Python integers, for the checks to compare."""

import struct
from itertools import groupby
from typing import Any

import pyarrow as pa
import xxhash

from pretok_assets.checks.encoding import DOCUMENT, SourceTexts
from pretok_assets.engine.check import Summary
from pretok_assets.engine.database import Database

_DOCUMENTS, _ROWS = 100, 100
_WORD = 2**64
SOME_ROWS = Summary(
    "some_rows",
    divides="packed_rows",
    query=f"SELECT * RENAME key AS place FROM _packed_rows ORDER BY hash LIMIT {_ROWS}",
)
NOT_HELD_OUT = Summary(
    "not_held_out",
    divides="documents",
    query=f"""
        SELECT source, unnest(min_by(text_hash, hash(text_hash), {_DOCUMENTS})) AS text_hash
        FROM _documents ANTI JOIN _held_out USING (source, text_hash) GROUP BY source""",
)
_SOME_LEFT_OUT = Summary(
    "some_left_out",
    query=f"""
        SELECT source, unnest(min_by(struct_pack(file, ordinal), hash(file, ordinal), {_DOCUMENTS}),
                              recursive := true)
        FROM _left_out WHERE reason = 'not_mixed' AND "offset" = 0 GROUP BY source""",
)
NOT_MIXED = Summary(
    "not_mixed",
    divides="documents",
    summaries=(_SOME_LEFT_OUT,),
    query="""
        SELECT source, key AS document FROM _documents
        SEMI JOIN _some_left_out USING (source, file, ordinal)""",
)


def _draw(seed: int, decision: str, *identity: int) -> int:
    state = xxhash.xxh3_64_intdigest(decision.encode(), seed)
    for word in identity:
        state = ((state ^ word) + 0x9E3779B97F4A7C15) % _WORD
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = (state ^ state >> shift) * factor % _WORD
        state ^= state >> 31
    return state


def _chance(seed: int, decision: str, *identity: int) -> float:
    return (_draw(seed, decision, *identity) >> 11) / 2**53


def draw_documents_again(
    database: Database,
    seed: int,
    dedup: bool,
    test_fraction: float,
    test_seed: int,
    sources: list[str],
    rates: list[float],
) -> pa.Table:
    """The sample takes documents from every source, because each has its own sampling rate."""
    sample = database.rows(
        """
        SELECT unnest(min_by(d, hash(key), $most), recursive := true) FROM (
            SELECT shard, source, file, line, id, key, copy, block, position FROM _documents) d
        GROUP BY source""",
        {"most": max(4, int(_DOCUMENTS * database.selection.share))},
    )
    texts, rate_of = SourceTexts(database), dict(zip(sources, rates, strict=True))
    for document in sample:
        record, copy = texts.record(document), document["copy"]
        text = struct.unpack("<QQ", xxhash.xxh3_128_digest(record["text"].encode()))
        identity = (*text, copy) if dedup else (*text, copy, record["place"], record["ordinal"])
        is_test = _chance(test_seed, "side", *text) < test_fraction
        if _chance(seed, "keep", *identity) >= rate_of[document["source"]] - copy:
            document["fault"] = "should not have been kept"
        elif document["key"] >> 63 != is_test:
            document["fault"] = "is on the wrong side of the split"
        elif document["key"] % 2**63 != _draw(seed, "order", *identity) >> 1:
            document["fault"] = "is in another place than the seed gives it"
    return pa.Table.from_pylist(sample, pa.schema([*DOCUMENT, ("fault", pa.string())]))


def draw_rows_again(database: Database, seed: int) -> pa.Table:
    rows = database.rows(f"FROM _some_rows ORDER BY hash LIMIT {_ROWS}")
    for row in rows:
        side, place = divmod(row["place"], 2**63)
        if place != _draw(seed, "row", side, row["packed_as"]) >> 1:
            row["fault"] = "is in another place than the seed gives it"
    columns = {"shard": pa.int64(), "packed_as": pa.int64(), "fault": pa.string()}
    return pa.Table.from_pylist(rows, pa.schema(columns))


def draw_validation_again(database: Database, seed: int) -> pa.Table:
    sample = database.rows(f"""
        SELECT source, turn, unnest(min_by(text_hash, hash(text_hash), {_DOCUMENTS})) AS text_hash
        FROM (
            SELECT source, 0 AS turn, text_hash FROM _held_out
            UNION ALL SELECT source, 1, text_hash FROM _not_held_out)
        GROUP BY source, turn""")
    for row in sample:
        row["draw"] = _draw(seed, "validation", *struct.unpack("<QQ", row["text_hash"]))
    return _in_turn(sample, "has validation texts that do not hash lowest")


def draw_mix_again(database: Database, sides: list[str]) -> pa.Table:
    """A document's `turn` is the number of the phase in which it begins. One that the mix leaves
    out has a turn after the last phase."""
    sample = database.rows(
        f"""
        SELECT source, turn, unnest(min_by([copy, document], hash(document), {_DOCUMENTS})) AS drawn
        FROM (
            SELECT source, list_position($sides, side) AS turn, copy::UBIGINT AS copy, document
            FROM _mixed WHERE "offset" = 0 AND list_contains($sides, side)
            UNION ALL SELECT source, len($sides) + 1, 0::UBIGINT, document FROM _not_mixed)
        GROUP BY source, turn""",
        {"sides": sides},
    )
    for row in sample:
        row["draw"] = row["drawn"][0], _draw(0, "mix", row["drawn"][1])
    return _in_turn(sample, "is taken in another order than its hashes give")


def _in_turn(sample: list[dict[str, Any]], fault: str) -> pa.Table:
    """One row for each source. It has the fault if `draw` and `turn` give different orders."""
    rows, ordered = [], sorted(sample, key=lambda row: (row["source"], row["draw"], row["turn"]))
    for source, own in groupby(ordered, lambda row: row["source"]):
        turns = [row["turn"] for row in own]
        rows.append({"source": source, "fault": None if turns == sorted(turns) else fault})
    return pa.Table.from_pylist(rows, pa.schema({"source": "string", "fault": "string"}))
