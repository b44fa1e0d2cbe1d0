"""Keep what a `map` step gave for a piece, so that it is never called twice on the same records.

The results are a by-product of reading the piece, named by all that comes up to and with the step.
Whatever comes after it can change, and the piece is then read again. Each call is stored under a
hash of where its records are, so its results can never go to other records.
Cost: a kill loses the calls on up to one block of records.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

import pyarrow as pa

from pretok_assets.engine.keys import name_hash
from pretok_assets.recipe import Source
from pretok_assets.sources import Piece, Record
from pretok_assets.sources.fields import size_of
from pretok_assets.sources.mapping import Call
from pretok_assets.steps.again import save_records
from pretok_assets.steps.calling import decode
from pretok_assets.steps.code import Code
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.records import content_fingerprint
from pretok_assets.store.runs import read_range, read_segments
from pretok_assets.store.tables import KEY, STEP_SAMPLE

_VERSION = 1
"""Raise this only if the calls or their encoding change, since users then run every step again."""
_RESULTS = pa.schema([KEY, ("results", pa.large_binary())])
_AFTER_THE_STEPS = ("steps", "template", "chat", "repeat", "on_bad_record", "on_bad_file")


def result_names(
    source: Source, codes: Mapping[str, Code], max_bytes: int, piece: Piece
) -> dict[str, str]:
    """The fingerprint of each `map` step's results."""
    reading = {key: value for key, value in source if key not in _AFTER_THE_STEPS}
    if not piece.files[0].attributes:  # which never replace the text
        del reading["text_field"]
    steps = [step.where or codes[step.name] for step in source.steps]
    return {
        step.name: content_fingerprint(_VERSION, reading, max_bytes, steps[:taken], piece)
        for taken, step in enumerate(source.steps, 1)
        if step.name in codes
    }


@dataclass
class KeptResults:
    """Stands in for a step's `Call`. It looks each call up, and makes and stores a missing one."""

    call: Call
    writer: UnitWriter
    require_unchanged: Callable[[], None]
    skips: bool
    """Whether bad records are skipped. If not, a stored call that failed is made again."""
    sample: list[pa.RecordBatch] = field(default_factory=list)
    """The first call, once there has been one."""
    _held: dict[int, bytes] = field(default_factory=dict)
    _held_bytes: int = 0
    _numbers: Iterator[int] = field(default_factory=count)

    def __post_init__(self) -> None:
        self._runs = {
            segment["key"][0].as_py(): run
            for run in self.writer.resume(even_if_finished=True).runs
            for segment in read_segments(self.writer.store, run, _RESULTS)
        }

    def __call__(self, records: list[Record]) -> bytes:
        files, lines = [record.file for record in records], [record.line for record in records]
        # Records can share a line, as in a JSON array, so the call's number counts too.
        key = name_hash(*files, str([next(self._numbers), *lines]))
        if (results := self._stored(key)) is None:
            self._held[key] = results = self.call(records)
            self._held_bytes += len(results) + sum(map(size_of, records))
            if self._held_bytes >= self.writer.sizes.block_bytes:
                self.save()
        if not self.sample:
            row = files, lines, save_records([r.fields or {} for r in records]), results
            self.sample = [pa.record_batch([[value] for value in row], STEP_SAMPLE)]
        return results

    def save(self) -> None:
        if self._held:
            self.require_unchanged()
            with self.writer.run(_RESULTS, compression="lz4") as run:
                for key, results in sorted(self._held.items()):
                    run.write(pa.record_batch([[key], [results]], _RESULTS))
            self._held, self._held_bytes = {}, 0
            self.writer.save(finished=True)

    def _stored(self, key: int) -> bytes | None:
        if key not in self._runs:
            return None
        (found,) = read_range(self.writer.store, self._runs[key], _RESULTS, key, key + 1)
        results: bytes = found["results"][0].as_py()
        return results if self.skips or str not in map(type, decode(results)) else None
