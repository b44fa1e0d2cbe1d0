"""The members of tar and zip archives, as streams. Nothing is unpacked to disk.

A member is chosen and read as a file in a folder would be, and a tar may hold further tars.
"""

import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from typing import IO

from pretok_assets.io import storage
from pretok_assets.recipe import Source
from pretok_assets.sources.binary import is_tar
from pretok_assets.sources.faults import FileFault
from pretok_assets.sources.formats import ARCHIVE, TABLES, file_type
from pretok_assets.sources.model import Member, SourceFile
from pretok_assets.sources.splits import MemberSplits
from pretok_assets.sources.streams import opened
from pretok_assets.sources.unpacking import UNPACK, as_file, plain_blocks
from pretok_assets.sources.walking import excluding, is_hidden_or_metadata, lists_checksums

MAX_DEPTH = 3
_TAR_BLOCK = 512
Entries = Iterator[tuple[str, IO[bytes]]]
Note = Callable[[str], object]
"""Reports what is left out. The messages name no single member, so that they can be merged."""


def members(file: SourceFile, source: Source, note: Note) -> Iterator[Member]:
    """Yield an archive's corpus members. Each must be read before the next is requested."""
    splits, is_empty = MemberSplits(source.split, file.name), True
    with opened(file) as stream:
        entries = _zip_entries(file, stream) if is_zip(file, stream) else _tar_entries(file, stream)
        for member in _choose(file, entries, source, note, depth=1):
            if splits.takes(member.name.removeprefix(f"{file.name}/")):
                is_empty = False
                yield member
            else:
                note(
                    f"{source.name}: `split: {source.split}` left out the archive members that "
                    "their paths put in another split."
                )
    splits.finish()
    if is_empty and source.split:
        note(f"{source.name}: an archive has no member of the split {source.split}.")
    elif is_empty:
        raise FileFault("holds no corpus files. For other extensions, set `format`, such as text.")


def is_candidate(path: str, source: Source) -> bool:
    """Whether a member may be corpus text, as far as its name tells."""
    _, known, compression = file_type(path)
    return not is_hidden_or_metadata(path) and bool(source.format or known or compression)


def is_zip(file: SourceFile, stream: BufferedReader) -> bool:
    return not file.compression and stream.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _choose(
    archive: SourceFile, entries: Entries, source: Source, note: Note, depth: int
) -> Iterator[Member]:
    def pass_over(path: str) -> None:
        name = path.rpartition("/")[2]
        kind = (
            name
            if is_hidden_or_metadata(name) and name[:1] != "."
            else f"*{os.path.splitext(name)[1]}"
        )
        note(f"{source.name}: passed over archive members named {kind}, as not corpus text.")

    for path, content in entries:
        path = re.sub(r"^(\.{0,2}/)+", "", path.encode(errors="replace").decode())
        name, (_, known, compression) = f"{archive.name}/{path}", file_type(path)
        kind = known if known == ARCHIVE else source.format or known
        if patterns := excluding(source.exclude, name):
            note(f"{source.name}: `exclude` left out archive members with {patterns[0]}")
            continue
        if not is_candidate(path, source):
            pass_over(path)
            continue
        stream = as_file(UNPACK[compression](as_file(plain_blocks(content))))
        stored = archive.stable_name, archive.url, archive.size, archive.version
        member = Member(archive.source, name, *stored, str(kind), None, stream)
        if is_tar(stream.peek(_TAR_BLOCK)) and depth < MAX_DEPTH:
            yield from _choose(member, _tar_entries(member, stream), source, note, depth + 1)
        elif kind in (ARCHIVE, *TABLES) or is_tar(stream.peek(_TAR_BLOCK)):
            raise FileFault(
                f"holds {path}, which cannot be read from inside an archive.\n"
                "Unpack the archive, or name that member in `exclude`."
            )
        elif kind and not lists_checksums(path.rpartition("/")[2], partial(stream.peek, 256)):
            yield member
        else:
            pass_over(path)


def _tar_entries(file: SourceFile, stored: BufferedReader) -> Entries:
    stream, end = as_file(UNPACK[file.compression](stored)), 0
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_TAR_BLOCK * 128) as tar:
        while info := tar.next():
            # `tarfile` would otherwise keep every header in memory.
            tar.members.clear()  # type: ignore[attr-defined]
            end = info.offset_data + info.size * info.isfile()
            if info.isfile() and (content := tar.extractfile(info)):
                yield info.name, content
    # `tarfile` mistakes a truncated or damaged header for the end, so check that only zeros follow.
    while stream.read(_TAR_BLOCK * 128):
        pass
    if not stream.raw.last_nonzero <= end <= stream.raw.position - _TAR_BLOCK:
        raise EOFError("it does not end where its last whole member does")


def _zip_entries(file: SourceFile, stream: BufferedReader) -> Entries:
    with open_zip(file, stream) as archive:
        for info in archive.infolist():
            if not info.is_dir() and info.external_attr >> 28 != 0o12:  # 0o12 is a symbolic link
                with archive.open(info) as content:
                    yield info.filename, content


@contextmanager
def open_zip(file: SourceFile, stream: BufferedReader) -> Iterator[zipfile.ZipFile]:
    if not (file.size and storage.of(file.url).can_seek(file.url)):
        raise FileFault("is a zip archive on a server without range requests.\nDownload it first.")
    try:
        with zipfile.ZipFile(stream) as archive:
            if any(info.flag_bits & 1 for info in archive.infolist()):
                raise FileFault("is encrypted.\nUnpack it first.")
            yield archive
    except NotImplementedError as error:
        raise FileFault(f"cannot be read ({error}).\nUnpack it first.") from None
