"""WET: the text that Common Crawl extracted from its pages. `line` is the record's number."""

from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import RAW_WARC, FileFault, lacks, too_large
from pretok_assets.sources.fields import fields_to_read, text_field_of
from pretok_assets.sources.model import Problem, Record, Slice, SourceFile
from pretok_assets.sources.streams import text_blocks
from pretok_assets.sources.unpacking import as_file

_FIELDS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
_CUT = "a record does not have the length that its header gives"


def read(file: SourceFile, source: Source, max_bytes: int, part: Slice | None) -> Iterator[Record]:
    if text_field_of(source) not in (None, "text"):
        raise FileFault(lacks("field", source.text_field, ["text", *_FIELDS]))
    is_shaped = bool(fields_to_read(source))
    for number, (fields, text) in enumerate(_conversions(file, source, max_bytes), 1):
        record = Record(number, b"", fields.get(source.id_field) or "")
        if len(text) > max_bytes:
            yield record._replace(problem=too_large(max_bytes))
            continue
        try:
            fields["text"] = text.decode()
            yield record._replace(text=text, fields=fields if is_shaped else None)
        except UnicodeDecodeError:
            yield record._replace(problem=Problem("not_text", "has text that is not UTF-8."))


def _conversions(file: SourceFile, source: Source, max_bytes: int) -> Iterator[tuple[Any, bytes]]:
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    stream = as_file(text_blocks(file, source))
    records = WARCIterator(stream, no_record_parse=True)
    try:
        for record in records:
            if record.length is None:
                raise EOFError(_CUT)
            if record.rec_type not in ("warcinfo", "conversion"):
                raise FileFault(RAW_WARC)
            text = record.raw_stream.read(min(record.length, max_bytes + 1))
            with redirect_stderr(StringIO()):  # warcio prints the errors that it counts
                records.read_to_end()
            if record.raw_stream.tell() < record.length or records.err_count:
                raise EOFError(_CUT)
            if record.rec_type == "conversion":
                header = record.rec_headers.get_header
                yield {field: header(name) for field, name in _FIELDS.items()}, text
    except ArchiveLoadFailed:
        raise EOFError("a record does not start with a WARC header") from None
    finally:
        stream.raw.raise_swallowed()
