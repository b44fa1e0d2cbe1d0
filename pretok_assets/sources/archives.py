"""The members of tar and zip archives, as streams. Nothing is unpacked to disk.

A member is chosen and read as a file in a folder would be, and a tar may hold further tars.
"""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BufferedReader
from typing import IO

from pretok_assets.recipe import Source
from pretok_assets.sources import places
from pretok_assets.sources.binary import is_tar
from pretok_assets.sources.faults import FileFault
from pretok_assets.sources.formats import ARCHIVE, TABLES, file_type
from pretok_assets.sources.model import Member, SourceFile
from pretok_assets.sources.splits import is_held_out_file
from pretok_assets.sources.streams import opened
from pretok_assets.sources.unpacking import UNPACK, as_file, plain_blocks
from pretok_assets.sources.walking import excluding, is_aside

MAX_DEPTH = 3
_TAR_BLOCK = 512
Entries = Iterator[tuple[str, IO[bytes]]]


def members(file: SourceFile, source: Source) -> Iterator[Member]:
    """Each must be read before the next is asked for."""
    examples: dict[bool, str] = {}
    with opened(file) as stream:
        entries = _zip_entries(file, stream) if is_zip(file, stream) else _tar_entries(file, stream)
        for member in _choose(file, entries, source, depth=1):
            examples.setdefault(is_held_out_file(member.path), member.path)
            if len(examples) > 1:
                raise FileFault(
                    f"holds {examples[True]}, which is named for a held-out split, beside "
                    f"{examples[False]}.\nName the members that are not wanted in `exclude`."
                )
            yield member
    if not examples:
        raise FileFault("holds no corpus files. For other extensions, set `format`, such as text.")


def is_zip(file: SourceFile, stream: BufferedReader) -> bool:
    return not file.compression and stream.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _choose(archive: SourceFile, entries: Entries, source: Source, depth: int) -> Iterator[Member]:
    for path, content in entries:
        path = path.encode(errors="replace").decode().removeprefix("./").lstrip("/")
        name, (_, known, compression) = f"{archive.name}/{path}", file_type(path)
        kind = known if known == ARCHIVE else source.format or known
        if is_aside(path) or excluding(source.exclude, name) or not (kind or compression):
            continue
        stream = as_file(UNPACK[compression](as_file(plain_blocks(content))))
        shown = replace(archive, name=name, format=str(kind), compression=None)
        member = Member(**{**vars(shown), "path": path, "stream": stream})
        if is_tar(stream.peek(_TAR_BLOCK)) and depth < MAX_DEPTH:
            yield from _choose(member, _tar_entries(member, stream), source, depth + 1)
        elif kind in (ARCHIVE, *TABLES) or is_tar(stream.peek(_TAR_BLOCK)):
            raise FileFault(
                f"holds {path}, which cannot be read from inside an archive.\n"
                "Unpack the archive, or name that member in `exclude`."
            )
        elif kind:
            yield member


def _tar_entries(file: SourceFile, stored: BufferedReader) -> Entries:
    stream, end = as_file(UNPACK[file.compression](stored)), 0
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_TAR_BLOCK * 128) as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or it would keep every header
            end = info.offset_data + info.size * info.isfile()
            if info.isfile() and (content := tar.extractfile(info)):
                yield info.name, content
    # `tarfile` takes a header that is cut or damaged for the archive's end, which is all zeros.
    while stream.read(_TAR_BLOCK * 128):
        pass
    if not stream.raw.last_nonzero <= end <= stream.raw.position - _TAR_BLOCK:
        raise EOFError("it does not end where its last whole member does")


def _zip_entries(file: SourceFile, stream: BufferedReader) -> Entries:
    with open_zip(file, stream) as archive:
        for info in archive.infolist():
            if not info.is_dir() and info.external_attr >> 28 != 0o12:  # nor a link
                with archive.open(info) as content:
                    yield info.filename, content


@contextmanager
def open_zip(file: SourceFile, stream: BufferedReader) -> Iterator[zipfile.ZipFile]:
    if not (file.size and places.of(file.url).can_seek(file.url)):
        raise FileFault("is a zip archive on a server without range requests.\nDownload it first.")
    try:
        with zipfile.ZipFile(stream) as archive:
            if any(info.flag_bits & 1 for info in archive.infolist()):
                raise FileFault("is encrypted.\nUnpack it first.")
            yield archive
    except NotImplementedError as error:
        raise FileFault(f"cannot be read ({error}).\nUnpack it first.") from None
