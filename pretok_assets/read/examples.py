"""Keep examples of the records that each `where` dropped: those with the lowest hashes.

Each piece keeps as many as the view `dropped` shows, so the view does not depend on the pieces.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import xxhash

from pretok_assets.read.reading import LocatedRecord
from pretok_assets.recipe import Source
from pretok_assets.recipe.source import steps_of
from pretok_assets.store.tables import KEY, ORIGIN, ORIGIN_SQL

_PER_RULE, _TEXT_BYTES = 100, 8000
EXAMPLES = pa.schema([KEY, *ORIGIN, *((name, "string") for name in ("reason", "evidence", "text"))])
VIEW = f"""
    SELECT {ORIGIN_SQL}, reason, evidence, text FROM _examples SEMI JOIN (
        SELECT source, reason, unnest(min(key, {_PER_RULE})) AS key FROM _examples GROUP BY 1, 2)
    USING (source, reason, key)"""


class Examples:
    def __init__(self, source: Source) -> None:
        self._source, self._rules = source.name, {s.ledger_item: s.where for s in steps_of(source)}
        self._heaps = defaultdict[str, list[tuple[int, int, dict[str, Any]]]](list)

    def watch(self, records: Iterator[LocatedRecord]) -> Iterator[LocatedRecord]:
        for number, each in enumerate(records):
            if reason := each.record.dropped_as:
                heap = self._heaps[reason]
                key = xxhash.xxh3_64_intdigest(each.ordinal.to_bytes(8), each.file_hash)
                if len(heap) < _PER_RULE:
                    heapq.heappush(heap, (-key, number, self._row(key, each)))
                elif -key > heap[0][0]:
                    heapq.heapreplace(heap, (-key, number, self._row(key, each)))
            yield each

    def batches(self) -> Iterator[pa.RecordBatch]:
        for heap in self._heaps.values():
            yield pa.RecordBatch.from_pylist([row for *_, row in sorted(heap)], EXAMPLES)

    def _row(self, key: int, each: LocatedRecord) -> dict[str, Any]:
        file, _, ordinal, record = each
        text, reason = record.dropped_text, record.dropped_as
        origin = self._source, file, record.line, ordinal, record.id, xxhash.xxh3_128_digest(text)
        shown = f"does not meet {self._rules[reason]}", text[:_TEXT_BYTES].decode(errors="ignore")
        return dict(zip(EXAMPLES.names, (key, *origin, reason, *shown), strict=True))
