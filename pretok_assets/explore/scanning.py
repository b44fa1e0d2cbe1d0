"""Search the stored text, and give each match as a range of its document's tokens.

Rows are never searched, so it makes no difference where packing cut a document. A match is placed
in the text that the document's tokens spell. If that has fewer matches than the source, the whole
document stands for them, so that no step is missed.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pretok_assets.curate.words import text_bytes
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Pool, Silent
from pretok_assets.engine.state import State
from pretok_assets.errors import RecipeError
from pretok_assets.explore.patterns import Pattern, Stretch
from pretok_assets.store.manifests import Manifest, read_table, tables_of
from pretok_assets.store.runs import Run, read_around, read_range, read_segments
from pretok_assets.store.tables import ORIGIN_NAMES, TEXTS, documents_schema
from pretok_assets.store.tokens import Ints
from pretok_assets.tokenizer.spelling import Offsets, spell, tokens_at

MAX_MATCHES = 100_000
WHOLE = [(0, 2**31)]
_BLOCKS_PER_WORKER = 8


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
            "", (partial(_holders, context, pattern, unit.inputs, own) for unit, own in some)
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


def _holders(
    context: Context, pattern: Pattern, block: Run, tokenized: Manifest
) -> dict[int, set[int]]:
    """The items that each document holds, by its position: before or after `fim`, or as tokens."""
    holders = defaultdict[int, set[int]](set)

    def search(positions: Ints, texts: list[bytes]) -> None:
        for row, item in pattern.holders(texts):
            holders[int(positions[row])].add(item)

    for segment in read_segments(context.store, block, TEXTS):
        has_fim = segment["original"].null_count < len(segment)
        for form in ("text", "original") if has_fim else ("text",):
            search(segment["key"].to_numpy(), text_bytes(segment[form].fill_null("")))
    if pattern.searches_tokens:
        positions, schema = np.array(_positions(context, tokenized)), _schema(context)
        for segment in read_segments(context.store, tokenized.runs[0], schema):
            spelled = [_spelled(context, pattern, tokens)[0] for tokens in segment["tokens"]]
            search(positions[segment["key"].to_numpy()], spelled)
    return holders


def _matches(
    context: Context,
    pattern: Pattern,
    block: Run,
    tokenized: Manifest,
    holders: dict[int, set[int]],
) -> list[Match]:
    numbers = {position: n for n, position in enumerate(_positions(context, tokenized))}
    positions, matches, count = np.array(sorted(holders), np.uint64), [], 0
    for some, segments in read_around(context.store, block, TEXTS, positions):
        table = pa.Table.from_batches(segments)
        for position in positions[some].tolist():
            (record,) = table.slice(position - table["key"][0].as_py(), 1).to_pylist()
            origin, placed = {name: record[name] for name in ORIGIN_NAMES}, {}
            # A match that only the tokens spell could make up for one that `fim` has cut.
            is_unsure = pattern.searches_tokens and record["original"]
            if (number := numbers.get(position)) is not None and not is_unsure:
                run, schema = tokenized.runs[0], _schema(context)
                (stored,) = read_range(context.store, run, schema, number, number + 1)
                placed = _as_tokens(
                    pattern, record, *_spelled(context, pattern, stored["tokens"][0])
                )
            for item in sorted(holders[position]):
                matches.append(Match(origin, pattern.name(item), placed.get(item, WHOLE)))
                _require_few(count := count + len(matches[-1].tokens))
    return matches


def _as_tokens(
    pattern: Pattern, record: dict[str, Any], spelled: bytes, edges: Offsets
) -> dict[int, list[Stretch]]:
    """Each item's ranges of tokens, unless `fim` or the tokenizer has broken one of its matches."""
    stretches, due = defaultdict[int, list[Stretch]](list), Counter[int]()
    for item, stretch in pattern.stretches(spelled):
        stretches[item].append(stretch)
        _require_few(len(stretches[item]))
    for text in {(record[form] or "").encode() for form in ("text", "original")} - {spelled, b""}:
        due |= Counter(item for item, _ in pattern.stretches(text))
    return {
        item: _joined(tokens_at(edges[:-1], edges[1:], np.ravel(sorted(own))))
        for item, own in stretches.items()
        if len(own) >= due[item]
    }


def _joined(ends: Offsets) -> list[Stretch]:
    """Join the ranges that overlap. They come as each one's start and stop, sorted by start."""
    starts, stops = ends[0::2], np.maximum.accumulate(ends[1::2])
    gaps = np.flatnonzero(starts[1:] >= stops[:-1])
    return list(zip(starts[[0, *gaps + 1]].tolist(), stops[[*gaps, -1]].tolist(), strict=True))


def _spelled(context: Context, pattern: Pattern, tokens: pa.ListScalar) -> tuple[bytes, Offsets]:
    """Without the closing EOS, which would become a part of the last word.

    If tokens are searched, the names of the special ones are blanked out, and a space is added for
    any that the tokenizer stripped from the end.
    """
    ids, reference = tokens.values.to_numpy(), context.reference()
    ids = ids[:-1] if context.vocabulary.eos_id in ids[-1:] else ids
    text, edges = spell(ids, reference)
    if pattern.searches_tokens:
        is_text = np.repeat(~np.isin(ids, [*reference.special.values()]), np.diff(edges))
        text = (np.frombuffer(text, np.uint8) * is_text).tobytes() + b" "
    return text, edges


def _schema(context: Context) -> pa.Schema:
    return documents_schema(context.vocabulary.dtype)


def _positions(context: Context, tokenized: Manifest) -> list[int]:
    """Each document's position in the block, in the order of the run of tokens."""
    tables = tables_of([tokenized], "documents")
    return [p for t in tables for p in read_table(context.store, t, ["position"])[0].to_pylist()]
