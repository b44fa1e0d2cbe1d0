"""Turn a stored file into blocks of UTF-8 of bounded size."""

import codecs
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BufferedReader, BytesIO
from itertools import chain

from pretok_assets.io import storage
from pretok_assets.recipe import Source
from pretok_assets.sources.binary import HEAD_BYTES, require_text
from pretok_assets.sources.faults import EncodingFault, FileFault
from pretok_assets.sources.model import Fetched, Member, Slice, SourceFile
from pretok_assets.sources.unpacking import BLOCK_BYTES, UNPACK

UTF8 = ("utf-8", "utf-8-sig")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_WEB_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head|\?xml)", re.IGNORECASE)
_COMPRESSED = re.compile(rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|BZh\d1AY&SY|\xfd7zXZ\0|PK\x03\x04")
_UTF16 = re.compile(rb"\0?(?:[^\0]\0){4}")
# A text may start with "PAR1", but not with the Thrift byte that follows it in Parquet.
_TABLE = re.compile(rb"(?P<parquet>PAR1\x15)|(?P<arrow>ARROW1\0\0|\xff{4}..\0\0)", re.DOTALL)


@contextmanager
def opened(file: SourceFile, stop: int | None = None) -> Iterator[BufferedReader]:
    """Open the stored bytes, and refuse a failed download or a file of another format.

    `stop` is where reading from the start will probably end, if not at the file's end.
    """
    with opened_as_is(file) as stream:
        if stop is not None:
            storage.expect(stream, stop)
        head = stream.peek(64)[:256]
        if head.startswith(_LFS_POINTER):
            raise FileFault("is a Git LFS pointer, not the data.\nFetch it with `git lfs pull`.")
        if (file.compression or file.format != "text") and _WEB_PAGE.match(head):
            raise FileFault("is an HTML or XML page, not the data.\nDownload it again.")
        if (found := _TABLE.match(head)) and (kind := str(found.lastgroup)) != file.format:
            raise FileFault(
                f"is {kind.title()}, not {file.format}.\nSet `format: {kind}` on this source."
            )
        if file.compression and not head:
            raise EOFError("it has no bytes")
        if not file.compression and file.format != "archive" and _COMPRESSED.match(head):
            raise FileFault(
                f"is compressed, not plain {file.format}.\nUnpack it. Unless it is Parquet or "
                "Arrow, you can instead end its name with .gz, .zst, .bz2, .xz or .zip."
            )
        yield stream


def opened_as_is(file: SourceFile) -> AbstractContextManager[BufferedReader]:
    if isinstance(file, Member):
        return nullcontext(file.stream)
    if isinstance(file, Fetched):
        return BufferedReader(BytesIO(file.content))
    return storage.of(file.url).open(file.url, file.size, file.version)


def is_local_or_fetched(file: SourceFile) -> bool:
    """Whether its bytes can be read in any order, and again, without a request."""
    return isinstance(file, Fetched) or storage.is_local(file.url)


def text_blocks(
    file: SourceFile, source: Source, part: Slice | None = None, stop: int | None = None
) -> Iterator[bytes]:
    """Yield the text without its byte-order mark. No block is empty or ends inside a CR LF.

    UTF-8 passes through unchecked, since each format's parser checks it anyway.
    """
    if part:
        stop = 0 if part.start else part.stop
    with opened(file, stop) as stream:
        blocks = _whole_lines(stream, part) if part else UNPACK[file.compression](stream)
        if not part or part.start == 0:
            blocks = chain([first := _head(blocks, HEAD_BYTES)], blocks)
            require_text(first, file.format, source)
        if source.encoding not in UTF8:
            blocks = _transcode(blocks, source.encoding)
        held = b""
        if not part or part.start == 0:
            if _UTF16.match(held := _head(blocks)):
                raise EncodingFault(source.encoding, 1)
            held = held.removeprefix(codecs.BOM_UTF8)
        for block in blocks:
            if held.endswith(b"\r") and block.startswith(b"\n"):
                held, block = held + b"\n", block[1:]
            if held:
                yield held
            held = block
        if held:
            yield held


def _whole_lines(stream: BufferedReader, part: Slice) -> Iterator[bytes]:
    """The lines that start inside a range of bytes."""
    storage.expect(stream, part.stop)
    if part.start:
        stream.seek(part.start - 1)
        while stream.tell() < part.stop and stream.readline(BLOCK_BYTES)[-1:] not in b"\n":
            pass
    block = b""
    while (left := part.stop - stream.tell()) > 0:
        if not (block := stream.read(min(left, BLOCK_BYTES))):
            raise EOFError("it is shorter than when it was listed")
        yield block
    while block and not block.endswith(b"\n"):
        yield (block := stream.readline(BLOCK_BYTES))


def _head(blocks: Iterator[bytes], size: int = 16) -> bytes:
    """Take enough blocks to tell what the file holds."""
    head = b""
    while len(head) < size and (block := next(blocks, None)) is not None:
        head += block
    return head


def _transcode(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    head = _head(blocks)
    mark = next(filter(head.startswith, _BYTE_ORDER_MARKS), b"")
    if mark.decode(encoding, "replace") not in ("", "\ufeff"):
        marked = _BYTE_ORDER_MARKS[mark]
        raise FileFault(
            f"starts with the byte-order mark of {marked}, but `encoding` is {encoding}.\n"
            f"Set `encoding: {marked}`, on a source of its own if the other files differ."
        )
    try:
        yield from (text.encode() for text in codecs.iterdecode(chain([head], blocks), encoding))
    except UnicodeError:
        raise EncodingFault(encoding) from None
