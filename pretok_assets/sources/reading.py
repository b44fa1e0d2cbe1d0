"""Read a listed file in its format. Whatever goes wrong with it, the error names it."""

from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError
from typing import Any

from isal.igzip_lib import IsalError
from pyarrow import ArrowException

from pretok_assets.errors import InputError, PretokError
from pretok_assets.recipe import Source
from pretok_assets.sources import places
from pretok_assets.sources.faults import EncodingFault, FileFault
from pretok_assets.sources.formats import FORMATS
from pretok_assets.sources.model import Record, Slice, SourceFile
from pretok_assets.sources.streams import require_intact

DAMAGE: tuple[Any, ...] = (OSError, EOFError, UnicodeError, LZMAError, IsalError, ArrowException)


def read(
    file: SourceFile, source: Source, max_bytes: int, part: Slice | None = None
) -> Iterator[Record]:
    """One record for each document of a file or slice, whether good, empty or broken."""
    with naming(file):
        try:
            yield from FORMATS[file.format].read(file, source, max_bytes, part)
        except EncodingFault:
            require_intact(file)  # Damage shows first as garbage, and no `encoding` mends that.
            raise


def slices(file: SourceFile, source: Source, slice_bytes: int) -> list[Slice]:
    """Two or more slices that hold exactly the file's records, or none if it is read whole."""
    slicing = FORMATS[file.format].slicing
    if not slicing or file.compression or file.size <= slice_bytes:
        return []
    with naming(file):
        if not places.of(file.url).can_seek(file.url):
            return []
        parts = slicing.cut(file, source, slice_bytes)
    return parts if len(parts) > 1 else []


def count(file: SourceFile, source: Source, part: Slice) -> tuple[int, int]:
    """The records and the lines in one of a file's slices."""
    slicing = FORMATS[file.format].slicing
    assert slicing, f"{file.format} has no slices"
    with naming(file):
        return slicing.count(file, source, part)


def require_unchanged(file: SourceFile) -> None:
    with naming(file):
        if not places.of(file.url).is_unchanged(file.url, file.size, file.version):
            raise FileFault(
                "was changed or removed during the build.\nBuild again once it has settled."
            )


@contextmanager
def naming(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except FileFault as fault:
        raise InputError(f"{file.source}: {file.name} {fault}") from None
    except DAMAGE as error:
        # Only the system and the places set `strerror`. Decoders raise OSError without it.
        if reason := getattr(error, "strerror", None):
            raise PretokError(f"{file.source}: {file.name} cannot be read: {reason}.") from None
        raise InputError(
            f"{file.source}: {file.name} is cut short or is not valid "
            f"{file.compression or file.format} ({str(error).strip().rstrip('.')}).\n"
            "Download or write it again."
        ) from None
