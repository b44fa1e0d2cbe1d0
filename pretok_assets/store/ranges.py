"""Read a range of a split's rows, at the cost of the row groups that hold them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.errors import PretokError
from pretok_assets.store.dataset import RowFile
from pretok_assets.store.files import Store


@dataclass(frozen=True)
class RowRange:
    parts: Sequence[tuple[str, range]]
    """Each file, and the rows wanted of it."""

    @classmethod
    def of(cls, files: Iterable[RowFile], rows: range) -> Self:
        return cls(list(_overlaps(((file.path, file.rows) for file in files), rows)))

    def read(self, folder: Store, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for path, rows in self.parts:
            try:
                with folder.open(path) as file:
                    parquet = pq.ParquetFile(file, pre_buffer=False)
                    if parquet.metadata.num_rows < rows.stop:
                        raise ValueError("it has fewer rows than the manifest says")
                    groups = range(parquet.num_row_groups)
                    sizes = ((n, parquet.metadata.row_group(n).num_rows) for n in groups)
                    for group, wanted in _overlaps(sizes, rows):
                        table = parquet.read_row_group(group, columns, use_threads=False)
                        yield from table[wanted.start : wanted.stop].to_batches()
            except (OSError, ValueError) as error:
                raise PretokError(f"Cannot read {path}: {error}\nRun `pretok verify`.") from None

    def values(self, folder: Store, column: str) -> list[Any]:
        try:
            return [v for batch in self.read(folder, [column]) for v in batch[column].to_pylist()]
        except KeyError:
            raise PretokError(f"A file has no column {column}. Run `pretok verify`.") from None


def _overlaps(sizes: Iterable[tuple[Any, int]], rows: range) -> Iterator[tuple[Any, range]]:
    """Of parts laid end to end, those that hold any of the rows, and which of their own."""
    first = 0
    for part, size in sizes:
        if wanted := range(max(rows.start - first, 0), min(rows.stop - first, size)):
            yield part, wanted
        first += size
