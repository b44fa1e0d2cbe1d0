"""CSV and TSV, quoted as spreadsheets and pandas do it unless `quoting` is false.

Files that are divided by tabs or bars are as often written without quoting. So if `quoting` is
unset, a row of such a file that makes sense both ways stops the build.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import EncodingFault, FileFault, SettingFault, too_large
from pretok_assets.sources.fields import Cell, fields_to_read, named_fields, text_field_of
from pretok_assets.sources.formats.header import (
    column,
    find_header,
    given_header,
    is_doubled_end,
    rows_in,
)
from pretok_assets.sources.model import Problem, Record, Slice, SourceFile
from pretok_assets.sources.streams import text_blocks

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_QUOTING = (
    'A cell with a delimiter, a line end or a " in it must be quoted, with each " doubled. '
    'If a " is ordinary text in this file, set `quoting: false` on this source.'
)


class _RowTooLarge(Exception):
    pass


class _Lines:
    """Feeds `csv.reader`, and stops it once the current row has outgrown `limit`."""

    def __init__(self, blocks: Iterable[bytes], limit: int, encoding: str) -> None:
        self._fragments = (part for block in blocks for part in block.splitlines(keepends=True))
        self._limit, self._encoding = limit, encoding
        self._row: list[bytes] = []
        self._size = self.count = 0
        self.before = self.last = ""

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        start = len(self._row)
        for fragment in self._fragments:
            self._row.append(fragment)
            self._size += len(fragment)
            if self._size > self._limit:
                raise _RowTooLarge
            if fragment.endswith((b"\n", b"\r")):
                break
        if len(self._row) == start:
            raise StopIteration
        self.count += 1
        try:
            self.before, self.last = self.last, b"".join(self._row[start:]).decode()
        except UnicodeDecodeError:
            raise EncodingFault(self._encoding, self.count) from None
        return self.last

    def of_row(self) -> bytes:
        return b"".join(self._row)

    def start_row(self) -> int:
        self._row, self._size = [], 0
        return self.count + 1

    def skip_row(self, has_quoting: bool) -> None:
        """Go on to the first line end that is outside quotes."""
        quotes, fragment = sum(part.count(b'"') for part in self._row), self._row[-1]
        self.start_row()
        while fragment:
            if fragment.endswith((b"\n", b"\r")):
                self.count += 1
                if not (has_quoting and quotes % 2):
                    return
            fragment = next(self._fragments, b"")
            quotes += fragment.count(b'"')
        if has_quoting and quotes % 2:
            raise FileFault(f"has a quote that is never closed.\n{_QUOTING}")


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)
    blocks = text_blocks(file, source)
    head, delimiters = next(blocks, b""), _DELIMITERS[file.format]
    lines = _Lines(chain([head], blocks), max_bytes + 1_000_000, source.encoding)
    text_field, named = text_field_of(source), named_fields(source)
    # A record may lack any one of several fields, so the header is the first row that names any.
    sought = [text_field] if text_field else named or fields_to_read(source)
    if source.reads_every_field:
        sought = [*fields_to_read(source)[::-1], source.id_field]
    key = "chat" if source.chat else "template" if source.template else "text_field"
    try:
        header, delimiter = (
            given_header(head, source, sought, key, delimiters)
            if source.columns
            else find_header(lines, sought, key, delimiters, is_any=source.reads_every_field)
        )
    except _RowTooLarge:
        raise FileFault(f"has no header: line {lines.count + 1} is far too long.") from None
    if not header:
        return
    is_in_doubt = source.quoting is None and delimiter in "\t|" and lines.last[:1] != '"'
    if source.reads_every_field:  # what a step gets must not depend on the steps after it
        numbers = {name.strip(): at for at, name in enumerate(header)}
        numbers |= _find(header, [source.text_field])
        text_at = column(header, source.text_field) or 0
    else:
        numbers = _find(header, [*sought, *fields_to_read(source)])
        text_at = max(numbers.get(name, 0) for name in sought)
    names, id_at = tuple(header), column(header, source.id_field)
    least_cells = len(source.columns) or text_at + 1
    for line, row in _rows(lines, header, delimiter, source, max_bytes):
        if isinstance(row, Problem):
            yield Record(line, b"", problem=row)
        elif is_in_doubt and _reads_unquoted(lines.of_row(), delimiter, len(header)):
            raise SettingFault(
                f'line {line} has a cell that starts with ", which may be quoting or text.\n'
                "Set `quoting: true` on this source if a spreadsheet or pandas wrote the file, "
                'and `quoting: false` if each " is part of the text.'
            )
        # Extra cells count as padding only if all after the text are empty. Otherwise the text may
        # have been split at an unquoted delimiter.
        elif len(row) < least_cells or (len(row) > len(header) and any(row[text_at + 1 :])):
            named_in = "`columns`" if source.columns else "the header"
            detail = f"has {len(row)} cells, but {named_in} has {len(header)}.\n{_QUOTING}"
            yield Record(line, b"", problem=Problem("invalid_csv", detail))
        else:
            record = Record(line, row[text_at].encode() if text_field else b"", _cell(row, id_at))
            if len(record.text) > max_bytes:
                record = Record(line, b"", problem=too_large(max_bytes))
            if named or not text_field:
                fields = {name: Cell(_cell(row, at)) for name, at in numbers.items()}
                record = record._replace(fields=fields, columns=names)
            yield record


def _find(header: list[str], names: list[str]) -> dict[str, int]:
    """The column of each name that the header has."""
    return {name: at for name in names if (at := column(header, name)) is not None}


def _cell(row: list[str], at: int | None) -> str:
    return row[at] if at is not None and at < len(row) else ""


def _reads_unquoted(row: bytes, delimiter: str, width: int) -> bool:
    """Whether a row with a quoted cell would also make sense if its quotes were text."""
    mark = delimiter.encode()
    if not (row.startswith(b'"') or mark + b'"' in row):
        return False
    cells = [line.count(mark) + 1 for line in row.splitlines() if line.strip()]
    is_plainly_quoted = len(cells) == 1 and (b'""' in row or cells[0] > width)
    return not is_plainly_quoted and min(cells) >= min(2, width)


def _rows(
    lines: _Lines, header: list[str], delimiter: str, source: Source, max_bytes: int
) -> Iterator[tuple[int, list[str] | Problem]]:
    has_columns = len(header) > 1
    is_spaced = has_columns and all(cell.startswith(" ") for cell in header[1:])
    reader = rows_in(lines, delimiter, source, skipinitialspace=is_spaced, strict=True)
    while True:
        line = lines.start_row()
        try:
            row = next(reader)
            if source.columns and line == 1 and str(row).casefold() == str(header).casefold():
                continue
            if row and not (has_columns and len(row) == 1 and not row[0].strip()):
                yield line, row
            elif not (has_columns or is_doubled_end(lines.before, lines.last)):
                yield line, [""]  # With one column, this is how a null is written.
        except StopIteration:
            return
        except _RowTooLarge:
            yield line, too_large(max_bytes)
            lines.skip_row(source.quoting is not False)
        except csv.Error as error:
            # This cannot be skipped as one bad record, since the quote has swallowed several rows.
            if lines.count > line:
                fault = f"has a quote on line {line} that is not closed properly.\n{_QUOTING}"
                raise FileFault(fault) from None
            yield line, Problem("invalid_csv", f"is not a valid row ({error}).\n{_QUOTING}")
