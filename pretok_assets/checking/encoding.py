"""Encode samples of the source text afresh, on the reference engine, for the checks to compare.

The reference is slow, and needs some 170 times a text's size in memory. So each check has a fixed
budget for the whole build, and takes only stretches of a large document.
"""

import re
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import cycle, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.checking.database import Database
from pretok_assets.recipe import Source
from pretok_assets.recipe.model import source_named
from pretok_assets.store.runs import Run, read_segments
from pretok_assets.store.tables import TEXTS, documents_schema
from pretok_assets.store.tokens import Ids
from pretok_assets.tokenizer.reference import JsonReference

BUDGET_BYTES = 1_000_000
MAX_DOCUMENT_BYTES = 100_000
_MIN_DOCUMENT_BYTES = 6_000
MAX_DOCUMENTS = 400
_SEGMENTS_SEARCHED = 64
_MARGIN_TOKENS = 16
"""This many tokens next to a cut are not compared, as they may differ from the whole text's."""
_WORD_END = re.compile(r"(?<=\S)[ \r\n\u3001\u3002\uff0c]")

WHERE = [("shard", pa.int64()), ("source", pa.string()), ("line", pa.int64())]
DOCUMENT = [*WHERE, ("file", pa.string()), ("id", pa.string())]


def encode_documents_again(database: Database, special_tokens_in_text: str) -> pa.Table:
    texts, largest = SourceTexts(database), min(_budget(database) // 2, MAX_DOCUMENT_BYTES)
    spells = texts.find_special() if special_tokens_in_text == "token" else None
    for document in (sample := sample_documents(database, spells=spells)):
        stored = texts.stored_ids(document)
        found = [_differs(stored, *stretch) for stretch in texts.stretches(document, largest)]
        document["differs"] = any(found) if found else None
    return compared(sample, DOCUMENT)


def _budget(database: Database) -> int:
    return max(int(BUDGET_BYTES * database.selection.share), _MIN_DOCUMENT_BYTES)


def sample_documents(
    database: Database, sources: list[str] | None = None, spells: bytes | None = None
) -> list[dict[str, Any]]:
    """The sample starts with a document whose text spells a special token or whose ids hold one,
    because such a document is the likeliest to be wrong."""
    return database.rows(
        """
        WITH wanted AS NOT MATERIALIZED (
            FROM _documents WHERE coalesce(list_contains($sources::VARCHAR[], source), true)),
        likeliest AS (
            SELECT coalesce($spells, arg_max(text_hash, (special_ids, key))) text FROM wanted)
        SELECT * FROM (
            SELECT shard, source, file, line, id, text_hash, key, number, block, position,
                   least(bytes, $budget // 2, $largest) AS cost,
                   if(text_hash = text, 0, hash(key)) AS sort_key
            FROM wanted, likeliest ORDER BY sort_key, key LIMIT $most)
        QUALIFY sum(cost) OVER (ORDER BY sort_key, key) <= $budget ORDER BY block, position""",
        {
            "sources": sources,
            "spells": spells,
            "budget": _budget(database),
            "largest": MAX_DOCUMENT_BYTES,
            "most": max(4, int(MAX_DOCUMENTS * database.selection.share)),
        },
    )


def _differs(stored: Ids, fresh: list[int], is_start: bool, is_end: bool) -> bool:
    if is_start:
        return not np.array_equal(stored if is_end else stored[: len(fresh)], fresh)
    if is_end:
        return not np.array_equal(stored[-len(fresh) :], fresh)
    return np.array(fresh, np.uint32).tobytes() not in stored.astype(np.uint32).tobytes()


def compared(sample: list[dict[str, Any]], columns: list[Any]) -> pa.Table:
    """The sample as a table. What could not be compared is left out, as it was not examined."""
    rows = [row for row in sample if row.get("differs") is not None]
    return pa.Table.from_pylist(rows, pa.schema([*columns, ("differs", pa.bool_())]))


class SourceTexts:
    """Looks up the documents of `sampled_subset`. Given `wanted`, it fetches only those blocks."""

    def __init__(self, database: Database, wanted: Container[str] | None = None) -> None:
        self._database, self._context = database, database.context
        self._dtype = self._context.vocabulary.dtype
        self.blocks = {
            run.data.checksum: run
            for run in database.selection.runs("sampled_subset")
            if run.records and (wanted is None or run.data.checksum in wanted)
        }
        database.copies.fetch_small(self.blocks.values())

    def record(self, document: dict[str, Any]) -> dict[str, Any]:
        block, position = self.blocks[document["block"]], document["position"]
        (batch,) = self._database.look_up(block, TEXTS, position)
        return dict(batch.to_pylist()[0])

    @cached_property
    def _tokenized(self) -> dict[str, Run]:
        """A shard's blocks that have documents, and its tokenized runs, are in the same order."""
        runs = dict(zip(self.blocks, self._database.selection.runs("tokenized"), strict=True))
        self._database.copies.fetch_small(runs.values())
        return runs

    def stored_ids(self, document: dict[str, Any]) -> Ids:
        """The ids that `tokenized` has for a document, or none if another is in its place."""
        run, schema = self._tokenized[document["block"]], documents_schema(self._dtype)
        for record in self._database.look_up(run, schema, document["number"]):
            if record["text_hash"][0].as_py() == document["text_hash"]:
                return np.asarray(record["tokens"][0].values)
        return np.empty(0, self._dtype)

    def find_special(self) -> bytes | None:
        """The hash of a text that spells a special token, if the first segments have one."""
        holder_of, reference = self._database.copies.holder_of, self._context.reference()
        names = map(reference.name_of, self._context.vocabulary.special_ids[:MAX_DOCUMENTS])
        pattern = "|".join(map(re.escape, names))
        segments = (
            s for run in self.blocks.values() for s in read_segments(holder_of(run), run, TEXTS)
        )
        for segment in islice(segments, _SEGMENTS_SEARCHED):
            if found := segment.filter(pc.match_substring_regex(segment["text"], pattern)):
                return bytes(found["text_hash"][0].as_py())
        return None

    def stretches(
        self, document: dict[str, Any], size: int, *, start_only: bool = False
    ) -> Iterator[tuple[list[int], bool, bool]]:
        """Ids that the document must hold, and whether they are at its start and at its end."""
        source = source_named(self._context.recipe, document["source"])
        vocabulary, record = self._context.vocabulary, self.record(document)
        text, writes_tokens = record["text"], vocabulary.composer_of(source) is not None
        reference = self._context.reference(splits_special=False if writes_tokens else None)
        starts, length = [0], size * len(text) // len(text.encode())
        if record["written_at"]:  # a field spells a special token, which must stay text
            if len(text) <= length:
                ids = self._in_pieces(text.encode(), record["written_at"])
                yield self._framed(source, ids, True, True), True, True
            return
        # `sentencepiece` sums scores from a text's start, and their rounding affects later tokens.
        # With it, only a stretch at the start can be compared.
        if len(text) > length and not start_only and isinstance(reference, JsonReference):
            length //= 3
            starts += [document["key"] % (len(text) - length), len(text) - length]
        for start in starts:
            is_end = start + length >= len(text)
            ends = [found.start() for found in _WORD_END.finditer(text, start, start + length)]
            margin = _MARGIN_TOKENS
            if len(ends) < 3 and not (start == 0 and is_end):
                if start or not reference.is_bpe:  # only under BPE is a cut's effect local
                    continue
                ends, margin = [length], _MARGIN_TOKENS**2
            ids = reference.encode(text[start and ends[0] : None if is_end else ends[-1]]).tolist()
            skip = start and len(reference.encode(text[ends[0] : ends[1]])) + _MARGIN_TOKENS
            inner = ids[skip : None if is_end else -margin]
            if inner or (start == 0 and is_end):
                yield self._framed(source, inner, start == 0, is_end), start == 0, is_end

    def _in_pieces(self, data: bytes, written_at: list[int]) -> list[int]:
        pieces = (data[i:j].decode() for i, j in pairwise([0, *written_at, len(data)]))
        references = (self._context.reference(splits_special=each) for each in (True, False))
        pairs = zip(pieces, cycle(references))
        return [id_ for piece, reference in pairs for id_ in reference.encode(piece).tolist()]

    def _framed(self, source: Source, ids: list[int], is_start: bool, is_end: bool) -> list[int]:
        """Add BOS and EOS by separate, simple code, so that a bug in the stage's shows."""
        vocabulary = self._context.vocabulary
        eos = vocabulary.chat_eos_id if source.chat else vocabulary.eos_id
        before = [vocabulary.bos_id] if is_start and vocabulary.bos_id is not None else []
        after = [eos] if is_end and eos is not None else []
        if vocabulary.composer_of(source):
            before = [] if before == ids[:1] else before
            after = [] if after == ids[-1:] else after
        if source.chat and after and after[0] in ids:
            behind = self._context.reference().decode(ids[len(ids) - ids[::-1].index(after[0]) :])
            after = after if behind.strip() else []
        return before + ids + after
