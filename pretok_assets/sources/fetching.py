"""Download small remote files several at a time, ahead of the reader that takes them in turn.

Cost: all of them may be in memory at once, so the caller bounds their total size.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pretok_assets.sources import places
from pretok_assets.sources.model import Fetched, SourceFile
from pretok_assets.sources.reading import naming, require_unchanged
from pretok_assets.sources.streams import opened_as_is

THREADS = 10
"""This matches the size of the S3 and HTTP clients' connection pools."""


def fetched_ahead(files: Sequence[SourceFile], below_bytes: int) -> Iterator[SourceFile]:
    """Yield the files in order, with the content of each small remote one already downloaded."""
    small = [f for f in files if 0 < f.size < below_bytes and not places.is_local(f.url)]
    threads = ThreadPoolExecutor(THREADS)
    try:
        futures = {file: threads.submit(_fetch, file) for file in small}
        for file in files:
            yield futures.pop(file).result() if file in futures else file
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _fetch(file: SourceFile) -> Fetched:
    with naming(file), opened_as_is(file) as stream:
        content = stream.read(file.size)
    require_unchanged(file)
    return Fetched(**vars(file), content=content)
