"""Download small remote files several at a time, ahead of the reader that takes them in turn."""

from collections.abc import Iterator, Sequence

from pretok_assets.io import storage
from pretok_assets.io.threads import map_ahead
from pretok_assets.sources.model import Fetched, SourceFile
from pretok_assets.sources.reading import naming, require_unchanged
from pretok_assets.sources.streams import opened_as_is

THREADS = 10
"""This matches the size of the HTTP client's connection pool."""


def fetched_ahead(files: Sequence[SourceFile], below_bytes: int) -> Iterator[SourceFile]:
    """Yield the files in order, with the content of each small remote one already downloaded."""

    def is_small(file: SourceFile) -> bool:
        return 0 < file.size < below_bytes and not storage.is_local(file.url)

    fetched = map_ahead(_fetch, filter(is_small, files), THREADS, wait=False)
    return (next(fetched) if is_small(file) else file for file in files)


def _fetch(file: SourceFile) -> Fetched:
    with naming(file), opened_as_is(file) as stream:
        content = stream.read(file.size)
    require_unchanged(file)
    return Fetched(**vars(file), content=content)
