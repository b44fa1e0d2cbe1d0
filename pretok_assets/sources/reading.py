"""Read a listed file in its format. Whatever goes wrong with it, the error names it."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from pretok_assets.errors import BadFile, InputError, PretokError
from pretok_assets.io import storage
from pretok_assets.recipe import Source
from pretok_assets.sources.archives import Note, members
from pretok_assets.sources.attributes import Attributes, joined
from pretok_assets.sources.composing import Composer
from pretok_assets.sources.faults import FileFault, SettingFault, TarFault
from pretok_assets.sources.formats import ARCHIVE, FORMATS
from pretok_assets.sources.memory import is_out_of_memory, memory_limit, out_of_memory
from pretok_assets.sources.model import Fetched, Member, Record, Slice, SourceFile
from pretok_assets.sources.shaping import requiring_fields, shaped
from pretok_assets.sources.unpacking import DAMAGE


def read(
    file: SourceFile,
    source: Source,
    max_bytes: int,
    part: Slice | None = None,
    composer: Composer | None = None,
    note: Note = lambda message: None,
) -> Iterator[Record]:
    """Read and shape the records of one file, for a source that has no `map` step."""
    try:
        yield from shaped(
            read_unshaped(file, source, max_bytes, part, note), source, composer, max_bytes
        )
    except MemoryError:
        raise out_of_memory(file) from None


def read_unshaped(
    file: SourceFile,
    source: Source,
    max_bytes: int,
    part: Slice | None = None,
    note: Note = lambda message: None,
) -> Iterator[Record]:
    """One record for each document of a file or slice, whether good, empty or broken."""
    with naming(file):
        if file.format != ARCHIVE:
            # A `TarFault` comes before any record, so the file can still be read as an archive.
            with nullcontext() if part else suppress(TarFault):
                yield from _in_its_format(file, source, max_bytes, part)
                return
        yield from _read_members(file, source, max_bytes, note)


def _in_its_format(
    file: SourceFile, source: Source, max_bytes: int, part: Slice | None
) -> Iterator[Record]:
    def read_part(part: Slice | None) -> Iterator[Record]:
        records = FORMATS[file.format].read(file, source, max_bytes, part)
        for each in file.attributes:
            records = joined(records, _attributes(each, source, max_bytes), each.name, source)
        if source.reads_every_field or isinstance(file, Member):
            return (record._replace(file=file.name) for record in records)
        return records

    if part and part.start:
        return read_part(part)
    # The first slice answers for the whole file, so that slicing changes no outcome.
    return requiring_fields(read_part(part), source, lambda: read_part(None) if part else ())


def _attributes(file: SourceFile, source: Source, max_bytes: int) -> Iterator[Record]:
    with naming(file):
        yield from FORMATS[file.format].read(file, Attributes.of(source), max_bytes, None)


def _read_members(file: SourceFile, source: Source, max_bytes: int, note: Note) -> Iterator[Record]:
    for member in members(file, source, note):
        with naming(file, member.name):
            yield from _in_its_format(member, source, max_bytes, None)


def slices(file: SourceFile, source: Source, slice_bytes: int) -> list[Slice]:
    """Two or more slices that hold exactly the file's records, or none if it is read whole."""
    slicing = FORMATS[file.format].slicing if file.format != ARCHIVE else None
    # One task must see all of a file to know whether to skip it, or to keep in step with another.
    is_whole = file.compression or file.attributes or source.on_bad_file == "skip"
    if not slicing or is_whole or file.size <= slice_bytes:
        return []
    parts: list[Slice] = []
    # A bad file is reported later with the others, when it is read.
    with suppress(InputError), naming(file), memory_limit():
        if storage.of(file.url).can_seek(file.url):
            parts = slicing.cut(file, source, slice_bytes)
    return parts if len(parts) > 1 else []


def count(file: SourceFile, source: Source, part: Slice) -> tuple[int, int]:
    """The records and the lines in one of a file's slices."""
    slicing = FORMATS[file.format].slicing
    assert slicing, f"{file.format} has no slices"
    with naming(file), memory_limit():
        return slicing.count(file, source, part)


def require_unchanged(file: SourceFile, *, after_fault: bool = False) -> None:
    """Raise if a file is no longer the version that was listed.

    If reading already guarantees the version, the storage is asked only `after_fault`.
    """
    for each in file.attributes:
        require_unchanged(each, after_fault=after_fault)
    holder = storage.of(file.url)
    if not after_fault and (isinstance(file, Fetched) or holder.pins_version(file.url)):
        return
    with naming(file):
        if not holder.is_unchanged(file.url, file.size, file.version):
            raise FileFault(
                "was changed or removed during the build.\nBuild again once it has settled."
            )


def bad_file(file: SourceFile, problem: str) -> InputError:
    return InputError.of([BadFile(file.source, file.name, f"{file.source}: {problem}")])


@contextmanager
def naming(file: SourceFile, member: str | None = None) -> Iterator[None]:
    name = member or file.name
    try:
        yield
    except FileFault as fault:
        raise bad_file(file, f"{name} {fault}") from None
    except SettingFault as fault:
        raise PretokError(f"{file.source}: {name}, {fault}") from None
    except (MemoryError, *DAMAGE) as error:
        if is_out_of_memory(error):
            raise out_of_memory(file, member) from None
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise PretokError(
                f"{file.source}: {name} cannot be read, since the temporary folder "
                f"{tempfile.gettempdir()} is full.\nMake room there, or set TMPDIR to another."
            ) from None
        # Only the OS and `pretok_assets.io` set `strerror`. Decoders raise OSError without it.
        if reason := getattr(error, "strerror", None):
            raise PretokError(f"{file.source}: {name} cannot be read: {reason}.") from None
        raise bad_file(
            file,
            f"{name} is cut short or is not valid {file.compression or file.format} "
            f"({str(error).strip().rstrip('.')}).\nDownload or write it again.",
        ) from None
