"""The one reader of a split's rows by number. It fetches only the parts that hold them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, NamedTuple, Self

import pyarrow as pa

from pretok_assets.store.fetching import read_ahead
from pretok_assets.store.files import Store
from pretok_assets.store.row_groups import ListedFile, RowGroups


@dataclass(frozen=True)
class Ranges:
    """A set of rows: `length` consecutive rows from each of `starts`."""

    starts: range
    length: int

    @classmethod
    def of(cls, rows: range) -> Self:
        return cls(rows[:1], len(rows))

    def within(self, first: int, stop: int) -> Iterator[range]:
        low, high = bisect_right(self.starts, first - self.length), bisect_left(self.starts, stop)
        return (range(max(n, first), min(n + self.length, stop)) for n in self.starts[low:high])

    def parts(self, edges: Sequence[int]) -> Iterator[int]:
        """Yield the number of each interval between these edges that holds any of the rows."""
        if self.starts:
            low = max(bisect_right(edges, self.starts[0]) - 1, 0)
            high = min(bisect_left(edges, self.starts[-1] + self.length), len(edges) - 1)
            yield from (n for n in range(low, high) if any(self.within(edges[n], edges[n + 1])))

    def select(
        self, batches: Iterable[pa.RecordBatch], first: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        """Pick the wanted rows from batches of the rows `first` to `stop`, reading no further."""
        for batch in batches:
            for rows in self.within(first, first + len(batch)):
                yield batch[rows.start - first : rows.stop - first]
            first += len(batch)
            if not any(self.within(first, stop)):
                return


class _Group(NamedTuple):
    file: RowGroups
    parts: range
    first: int
    stop: int


class RowReader:
    """Reads files as one sequence of rows, numbered from `first`. It can be pickled."""

    def __init__(
        self,
        folder: Store,
        files: Iterable[Any],
        columns: tuple[str, ...] = (),
        first: int = 0,
    ) -> None:
        self._folder, self._columns = folder, columns
        self._files = [ListedFile(f.path, f.size, f.sha256, f.rows, f.row_groups) for f in files]
        self._edges = list(accumulate((file.rows for file in self._files), initial=first))
        self._recent_file = lru_cache(4)(self._open)
        self._recent_group = lru_cache(1)(lambda group: list(self._decode(group)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder, self._files, self._columns, self._edges[0])

    def only(self, rows: range) -> Self:
        """Return a reader of just the files that hold these rows, to send to a task."""
        numbers = list(Ranges.of(rows).parts(self._edges))
        files = (self._files[number] for number in numbers)
        return type(self)(self._folder, files, self._columns, self._edges[numbers[0]])

    def path_of(self, row: int) -> str:
        return self._files[bisect_right(self._edges, row) - 1].path

    def values(self, rows: range, column: str) -> list[Any]:
        return [value for batch in self.read(rows) for value in batch[column].to_pylist()]

    def read(self, rows: range) -> Iterator[pa.RecordBatch]:
        """Read rows, and cache the last parts, since the next call often wants more of them."""
        wanted = Ranges.of(rows)
        for group in _holding(wanted, map(self._recent_file, wanted.parts(self._edges))):
            yield from wanted.select(self._recent_group(group), group.first, group.stop)

    def read_ahead(self, wanted: Ranges) -> Iterator[pa.RecordBatch]:
        """Read rows while threads decode the next parts. No batch spans two ranges."""

        def selected(group: _Group) -> list[pa.RecordBatch]:
            return list(wanted.select(self._decode(group), group.first, group.stop))

        files = read_ahead(self._open, wanted.parts(self._edges))
        return chain.from_iterable(read_ahead(selected, _holding(wanted, files)))

    def _open(self, number: int) -> tuple[RowGroups, list[int]]:
        """Open a file, and return it with the row numbers at which its parts start and end."""
        file = RowGroups(self._folder, self._files[number])
        return file, [self._edges[number] + edge for edge in file.edges]

    def _decode(self, group: _Group) -> Iterator[pa.RecordBatch]:
        return group.file.read(group.parts, self._columns)


def _holding(wanted: Ranges, files: Iterable[tuple[RowGroups, list[int]]]) -> Iterator[_Group]:
    for file, edges in files:
        for parts in file.together(wanted.parts(edges)):
            yield _Group(file, parts, edges[parts.start], edges[parts.stop])
