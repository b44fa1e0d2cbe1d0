"""Keep what a `map` step gave for a piece, so that it is never called twice on the same records.

The results are a by-product of reading the piece, named by all that comes up to and with the step.
Whatever comes after it can change, and the piece is then read again with the results played back.
Cost: a kill loses the calls on up to one block of records.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pretok_assets.recipe import Source
from pretok_assets.sources import Piece, Record
from pretok_assets.sources.fields import size_of
from pretok_assets.sources.mapping import Call
from pretok_assets.steps.again import save_records
from pretok_assets.steps.code import Code
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.records import content_fingerprint
from pretok_assets.store.runs import read_segments
from pretok_assets.store.tables import KEY, STEP_SAMPLE

_VERSION = 1
"""Raise this only if the calls or their encoding change, since users then run every step again."""
_RESULTS = pa.schema([KEY, ("results", pa.large_binary())])
_AFTER_THE_STEPS = ("steps", "template", "chat", "repeat", "on_bad_record")


def result_names(
    source: Source, codes: Mapping[str, Code], max_bytes: int, piece: Piece
) -> dict[str, str]:
    """The fingerprint of each `map` step's results."""
    reading = {key: value for key, value in source if key not in _AFTER_THE_STEPS}
    steps = [step.where or codes[step.name] for step in source.steps]
    return {
        step.name: content_fingerprint(_VERSION, reading, max_bytes, steps[:count], piece)
        for count, step in enumerate(source.steps, 1)
        if step.name in codes
    }


@dataclass
class KeptResults:
    """Stands in for a step's `Call`. It plays back the calls that are stored, and stores others."""

    call: Call
    writer: UnitWriter
    require_unchanged: Callable[[], None]
    sample: list[pa.RecordBatch] = field(default_factory=list)
    """The first call, once there has been one."""
    _held: list[bytes] = field(default_factory=list)
    _held_bytes: int = 0

    def __post_init__(self) -> None:
        self._earlier = self.writer.resume(even_if_finished=True)
        self._stored = self._read()

    def __call__(self, records: list[Record]) -> bytes:
        if (results := next(self._stored, None)) is None:
            self._held.append(results := self.call(records))
            self._held_bytes += len(results) + sum(map(size_of, records))
            if self._held_bytes >= self.writer.sizes.block_bytes:
                self.save(finished=False)
        if not self.sample:
            files, lines = [r.file for r in records], [r.line for r in records]
            row = files, lines, save_records([r.fields or {} for r in records]), results
            self.sample = [pa.record_batch([[value] for value in row], STEP_SAMPLE)]
        return results

    def save(self, *, finished: bool) -> None:
        if self._earlier.finished or not (finished or self._held):
            return
        self.require_unchanged()
        with self.writer.run(_RESULTS, compression="lz4") as run:
            for number, results in enumerate(self._held):
                run.write(pa.record_batch([np.array([number], np.uint64), [results]], _RESULTS))
        self._held, self._held_bytes = [], 0
        self.writer.save(finished=finished)

    def _read(self) -> Iterator[bytes]:
        for run in self._earlier.runs:
            for segment in read_segments(self.writer.store, run, _RESULTS):
                yield from segment["results"].to_pylist()
