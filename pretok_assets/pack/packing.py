"""Decide which part of which document goes where in which row. No token is touched here."""

from bisect import bisect_left, insort
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pretok_assets.recipe.model import Pack
from pretok_assets.store.tokens import Ints, edges_of, ranges


@dataclass(frozen=True)
class Layout:
    """Spans, sorted by row and by their place in it. Rows count from 0 without gaps."""

    row: Ints
    document: Ints
    offset: Ints
    length: Ints
    lost: Ints
    """For each document, how many tokens the packing mode drops from its end."""

    @property
    def rows(self) -> int:
        return int(self.row[-1]) + 1 if len(self.row) else 0


def lay_out(lengths: Ints, pack: Pack, window: int) -> Layout:
    match pack.mode:
        case "concat":
            return _concat(lengths, pack.length)
        case "chunk":
            return _chunk(lengths, pack.length)
        case "truncate":
            each, kept = np.arange(len(lengths)), np.minimum(lengths, pack.length)
            return Layout(each, each, np.zeros_like(each), kept, lost=lengths - kept)
        case "best_fit":
            return _best_fit(lengths, pack.length, window)


def _concat(lengths: Ints, row_length: int) -> Layout:
    """Cut one stream of documents into full rows. The tail, under one row, is lost."""
    edges = edges_of(lengths)
    stop = int(edges[-1]) // row_length * row_length
    cuts = np.union1d(edges[edges < stop], np.arange(0, stop + 1, row_length))
    starts = cuts[:-1]
    document = edges.searchsorted(starts, "right") - 1
    lost = np.clip(edges[1:] - stop, 0, lengths)
    return Layout(starts // row_length, document, starts - edges[document], np.diff(cuts), lost)


def _chunk(lengths: Ints, row_length: int) -> Layout:
    """Cut each document into consecutive rows of its own."""
    chunks = -(-lengths // row_length)
    document, offset = np.repeat(np.arange(len(lengths)), chunks), ranges(chunks) * row_length
    length = np.minimum(lengths[document] - offset, row_length)
    return Layout(np.arange(len(document)), document, offset, length, np.zeros_like(lengths))


def _best_fit(lengths: Ints, row_length: int, window: int) -> Layout:
    """Pack the chunks of `_chunk` by best-fit decreasing, within each window of documents."""
    chunks = _chunk(lengths, row_length)
    windows = chunks.document // window
    order = np.lexsort((-chunks.length, windows))
    edges = [*np.flatnonzero(np.diff(windows, prepend=-1)).tolist(), len(order)]
    sizes, placed, rows = chunks.length[order].tolist(), [], 0
    for start, stop in pairwise(edges):
        open_rows: list[tuple[int, int]] = []  # (room left, row), sorted
        for size in sizes[start:stop]:
            if (tightest := bisect_left(open_rows, (size, 0))) < len(open_rows):
                room, row = open_rows.pop(tightest)
            else:
                room, row, rows = row_length, rows, rows + 1
            placed.append(row)
            if room > size:
                insort(open_rows, (room - size, row))
    by_row = np.argsort(placed, kind="stable")
    row_of, chunk = np.array(placed, np.int64)[by_row], order[by_row]
    return Layout(
        row_of, chunks.document[chunk], chunks.offset[chunk], chunks.length[chunk], chunks.lost
    )
