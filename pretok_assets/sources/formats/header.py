"""Find the header of a CSV or TSV file, and with it the delimiter.

The header is the first row that names the text column, ignoring case. Only a title may stand above
it. A title is narrower than the header, or is separated from it by an empty row.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import StringIO
from typing import Any

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FileFault, lacks

HEADER_LINES = 20
_SAMPLE_BYTES = 2**16
_EMPTY_ROW = re.compile(r"(?:sep=)?[,;|\s]*")
_OPENS_CELL = re.compile(r'(?:^|[,;\t|]) ?"')


def find_header(
    lines: Iterable[str], fields: list[str], key: str, delimiters: str, *, is_any: bool = False
) -> tuple[list[str], str]:
    """The header's cells and their delimiter. A blank file has no cells.

    If the header `is_any`, it need not name a field, as long as it has several cells.
    """
    widest: list[str] = []
    above = dict.fromkeys(delimiters, 0)
    for line, is_set_off in _row_starts(lines):
        readings = {each: next(csv.reader([line], delimiter=each)) for each in delimiters}
        widths = {each: _width(cells) for each, cells in readings.items()}
        ranked = sorted(delimiters, key=lambda each: -len(readings[each]))
        naming = (d for d in ranked for field in fields if column(readings[d], field) is not None)
        if found := next(naming, ranked[0] if is_any and widths[ranked[0]] > 1 else None):
            # If an earlier row is at least as wide, this row is data that happens to hold the name.
            fits = (above[d] >= widths[d] for d in delimiters if d == found or widths[d] > 1)
            if is_set_off or not any(fits):
                return readings[found], found
            break
        widest = widest if len(widest) > 1 else max(widest, readings[ranked[0]], key=len)
        above = {each: max(above[each], widths[each]) for each in delimiters}
    if widest:
        advice = "If the file has no header, name its columns in `columns`."
        raise FileFault(f"{lacks('column', fields[0], widest, key)} {advice}")
    return [], delimiters[0]


def given_header(
    head: bytes, source: Source, fields: list[str], key: str, delimiters: str
) -> tuple[list[str], str]:
    """The source's `columns`, and the delimiter that gives the most early rows that many cells."""
    header, text = list(source.columns), head[:_SAMPLE_BYTES].decode(errors="replace")
    if not source.reads_every_field and all(column(header, field) is None for field in fields):
        raise FileFault(lacks("column", fields[0], header, key))

    def fitting(delimiter: str) -> int:
        rows = rows_in(StringIO(text, newline=""), delimiter, source)
        return sum(len(row) == len(header) for row in rows)

    is_settled = not header[1:] or (delimiters[0] == "\t" and "\t" in text)
    return header, delimiters[0] if is_settled else max(delimiters, key=fitting)


def rows_in(
    lines: Iterable[str], delimiter: str, source: Source, **more: Any
) -> Iterator[list[str]]:
    quoting: Any = csv.QUOTE_NONE if source.quoting is False else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, **more)


def column(header: list[str], field: str) -> int | None:
    with suppress(ValueError):
        return header.index(field)
    with suppress(ValueError):
        return [cell.strip(' "').casefold() for cell in header].index(field.casefold())
    return None


def is_doubled_end(before: str, line: str) -> bool:
    """Whether a line is only the rest of a CR CR LF, which Python's `csv` writes on Windows."""
    return line == "\r\n" and before.endswith("\r")


def _row_starts(lines: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """The first line of each early row, and whether an empty row is just above it."""
    before, left, is_quoted, is_set_off = "", HEADER_LINES, False, False
    for line in lines:
        if not is_quoted and not is_doubled_end(before, line):
            if not (is_empty := bool(_EMPTY_ROW.fullmatch(line))):
                yield line, is_set_off
            is_set_off = is_empty
        if line.count('"') % 2:
            is_quoted = not is_quoted and bool(_OPENS_CELL.search(line))
        before, left = line, left - (not _EMPTY_ROW.fullmatch(line))
        if not left:
            return


def _width(cells: list[str]) -> int:
    """Count a row's cells, without the trailing empty ones that a spreadsheet adds to a title."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)
