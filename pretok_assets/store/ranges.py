"""The one reader of a split's rows by number. It costs the row groups that hold them."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, chain, starmap
from typing import Any, Self, TypeVar

import pyarrow as pa

from pretok_assets.errors import PretokError
from pretok_assets.store.files import Store
from pretok_assets.store.row_groups import ListedFile, RowGroups

_THREADS = 2

T = TypeVar("T")


@dataclass(frozen=True)
class Ranges:
    """`length` rows from each of `starts`."""

    starts: range
    length: int

    @classmethod
    def of(cls, rows: range) -> Self:
        return cls(rows[:1], len(rows))

    def within(self, first: int, stop: int) -> Iterator[range]:
        low, high = bisect_right(self.starts, first - self.length), bisect_left(self.starts, stop)
        return (range(max(n, first), min(n + self.length, stop)) for n in self.starts[low:high])

    def parts(self, edges: Sequence[int]) -> Iterator[int]:
        """Of the parts between these edges, the numbers of those that hold any of the rows."""
        if self.starts:
            low = max(bisect_right(edges, self.starts[0]) - 1, 0)
            high = min(bisect_left(edges, self.starts[-1] + self.length), len(edges) - 1)
            yield from (n for n in range(low, high) if any(self.within(edges[n], edges[n + 1])))


class RowReader:
    """Files laid end to end, from the row `first`. It can be pickled."""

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
        self._recent_file = lru_cache(4)(partial(RowGroups, folder))
        self._recent_group = lru_cache(1)(lambda *group: list(RowGroups.read(*group)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder, self._files, self._columns, self._edges[0])

    def only(self, rows: range) -> Self:
        """With just the files that hold these rows, to send to a task."""
        numbers = list(Ranges.of(rows).parts(self._edges))
        files = (self._files[number] for number in numbers)
        return type(self)(self._folder, files, self._columns, self._edges[numbers[0]])

    def path_of(self, row: int) -> str:
        return self._files[bisect_right(self._edges, row) - 1].path

    def values(self, rows: range, column: str) -> list[Any]:
        return [value for batch in self.read(rows) for value in batch[column].to_pylist()]

    def read(self, rows: range) -> Iterator[pa.RecordBatch]:
        """The last row group is kept, since the next call often wants more of it."""
        return self._read(Ranges.of(rows), self._recent_file, self._recent_group, starmap)

    def read_ahead(self, wanted: Ranges) -> Iterator[pa.RecordBatch]:
        """Threads fetch and decode the next row groups. No batch joins two ranges."""
        return self._read(wanted, partial(RowGroups, self._folder), RowGroups.read, _ahead)

    def _read(
        self,
        wanted: Ranges,
        open_file: Callable[[ListedFile], RowGroups],
        read_group: Callable[..., Iterable[pa.RecordBatch]],
        run: Callable[..., Iterator[Any]],
    ) -> Iterator[pa.RecordBatch]:
        def groups_of(number: int) -> Iterator[tuple[RowGroups, int, int, int]]:
            file = open_file(self._files[number])
            edges = [self._edges[number] + edge for edge in file.edges]
            return ((file, n, edges[n], edges[n + 1]) for n in wanted.parts(edges))

        def decoded(file: RowGroups, number: int, first: int, stop: int) -> list[pa.RecordBatch]:
            slices = []
            for batch in read_group(file, number, self._columns):
                own = wanted.within(first, first + len(batch))
                slices += [batch[rows.start - first : rows.stop - first] for rows in own]
                if not any(wanted.within(first := first + len(batch), stop)):
                    break
            return slices

        files = run(groups_of, zip(wanted.parts(self._edges)))
        return chain.from_iterable(run(decoded, chain.from_iterable(files)))


def _ahead(function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """A failure is raised in its turn, so all that comes before it is still handed out."""
    threads, pending = ThreadPoolExecutor(_THREADS, "pretok"), deque[Future[T]]()

    def submitted() -> Iterator[Future[T]]:
        try:
            yield from (threads.submit(function, *arguments) for arguments in calls)
        except PretokError as error:
            failed = Future[T]()
            failed.set_exception(error)
            yield failed

    try:
        for future in submitted():
            pending.append(future)
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
