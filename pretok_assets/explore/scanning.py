"""Search the stored text, and give each match as a range of its document's tokens.

Rows are never searched, so it makes no difference where packing cut a document. Where the tokens of
a match cannot be told, the whole document stands for it, so that no step is missed.
"""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.curate.words import text_bytes
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Pool, Silent
from pretok_assets.engine.state import State
from pretok_assets.errors import RecipeError
from pretok_assets.explore.patterns import Pattern, Stretch
from pretok_assets.recipe.model import source_named
from pretok_assets.store.manifests import Manifest, read_table, tables_of
from pretok_assets.store.runs import Run, read_around, read_range, read_segments
from pretok_assets.store.tables import ORIGIN_NAMES, TEXTS, documents_schema
from pretok_assets.store.tokens import Ids, edges_of
from pretok_assets.tokenizer.reference import JsonReference, Reference
from pretok_assets.tokenizer.spelling import Offsets, encode_with_offsets, spellings, tokens_at

MAX_MATCHES = 100_000
WHOLE = [(0, 2**31)]
_BLOCKS_PER_WORKER = 8
_MAX_CHARACTERS_TO_ENCODE = 4_000_000


class Match(NamedTuple):
    """One item in one document."""

    origin: dict[str, Any]
    item: str | None
    tokens: list[Stretch]


def scan(state: State, pool: Pool, pattern: Pattern) -> list[Match]:
    """Blocks are taken a few at a time, so that a common text is refused at once."""
    context, made = state.context, state["tokenized"].made()
    quiet = replace(pool, observer=Silent())
    tasks, count, done, total = [], 0, 0, len(state["tokenized"].manifests)
    pool.observer.progress("blocks searched", done, total)
    while some := list(islice(made, _BLOCKS_PER_WORKER * max(pool.processes, 1))):
        found = quiet.run(
            "", (partial(_holders, context, pattern, unit.inputs) for unit, _ in some)
        )
        _require_few(count := count + sum(map(len, found)))
        for (unit, tokenized), holders in zip(some, found, strict=True):
            if holders:
                tasks.append(partial(_matches, context, pattern, unit.inputs, tokenized, holders))
        pool.observer.progress("blocks searched", done := done + len(some), total)
    return [match for matches in pool.run("blocks with a match", tasks) for match in matches]


def _require_few(matches: int) -> None:
    if matches > MAX_MATCHES:
        raise RecipeError(
            f"There are more than {MAX_MATCHES:,} matches. Search for a longer text or fewer items."
        )


def _holders(context: Context, pattern: Pattern, block: Run) -> list[tuple[int, int]]:
    """Each document's position with an item that it holds, before or after `fim`."""
    holders = set[tuple[int, int]]()
    for segment in read_segments(context.store, block, TEXTS):
        has_fim, first = segment["original"].null_count < len(segment), segment["key"][0].as_py()
        for form in ("text", "original") if has_fim else ("text",):
            found = pattern.holders(text_bytes(segment[form].fill_null("")))
            holders.update((first + row, item) for row, item in found)
    return sorted(holders)


def _matches(
    context: Context,
    pattern: Pattern,
    block: Run,
    tokenized: Manifest,
    holders: list[tuple[int, int]],
) -> list[Match]:
    numbers, matches, count = _numbers(context, tokenized), [], 0
    positions = np.array([position for position, _ in holders], np.uint64)
    for some, segments in read_around(context.store, block, TEXTS, positions):
        table = pa.Table.from_batches(segments)
        for position, item in holders[some]:
            (record,) = table.slice(position - table["key"][0].as_py(), 1).to_pylist()
            stretches = _stretches(pattern, record, item)
            _require_few(count := count + len(stretches))
            tokens = WHOLE
            if stretches and position in numbers:
                tokens = _as_tokens(
                    context, record, tokenized.runs[0], numbers[position], stretches
                )
            matches.append(
                Match({name: record[name] for name in ORIGIN_NAMES}, pattern.name(item), tokens)
            )
    return matches


def _stretches(pattern: Pattern, record: dict[str, Any], item: int) -> list[Stretch]:
    """There are none if `fim` has cut a match."""
    now, before = (
        list(islice(pattern.stretches((record[form] or "").encode(), item), MAX_MATCHES + 1))
        for form in ("text", "original")
    )
    return now if len(now) >= len(before) else []


def _as_tokens(
    context: Context, record: dict[str, Any], run: Run, number: int, stretches: list[Stretch]
) -> list[Stretch]:
    schema = documents_schema(context.vocabulary.dtype)
    (stored,) = read_range(context.store, run, schema, number, number + 1)
    is_composed = context.vocabulary.composer_of(source_named(context.recipe, record["source"]))
    reference = context.reference(splits_special=False if is_composed else None)
    if not (extents := _extents(record["text"], stored["tokens"][0].values.to_numpy(), reference)):
        return WHOLE
    edges = tokens_at(*extents, np.ravel(stretches)).tolist()
    return list(zip(edges[0::2], edges[1::2], strict=True))


def _numbers(context: Context, tokenized: Manifest) -> dict[int, int]:
    """Each document's number in the run of tokens, by its position in the block."""
    tables = (
        read_table(context.store, t, ["position", "number"])
        for t in tables_of([tokenized], "documents")
    )
    return {p: n for table in tables for p, n in zip(*table.to_pydict().values(), strict=True)}


def _extents(text: str, ids: Ids, reference: Reference) -> tuple[Offsets, Offsets] | None:
    """The bytes of the text at which each stored token starts and stops."""
    pieces = spellings(reference).take(ids)
    if (start := pieces.buffers()[2].to_pybytes().find(text.encode())) >= 0:
        edges = edges_of(pc.binary_length(pieces).to_numpy()) - start
        return edges[:-1], edges[1:]
    if isinstance(reference, JsonReference) and len(text) <= _MAX_CHARACTERS_TO_ENCODE:
        own, starts, stops = encode_with_offsets(text, reference)
        for bos in (0, 1):
            if own == ids[bos:][: len(own)].tolist():
                return np.pad(starts, (bos, 0)), np.pad(stops, (bos, 0))
    return None
