"""Read from a dataset folder wherever it is, and retry after transient network errors."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from pretok_assets.errors import PretokError, redacted
from pretok_assets.io import drivers, hub, retries
from pretok_assets.io.threads import map_ahead
from pretok_assets.store.files import Store

_THREADS = 2

T = TypeVar("T")
R = TypeVar("R")


def pinned(folder: Store, build: str | None = None) -> Store:
    """Pin a Hub folder to a commit, so that a later release cannot change it.

    That is the commit of the build's release, if there is one, and otherwise the current one.
    """
    if not folder.is_on_hub:
        return folder
    releases = list(released_builds(folder, build).values()) if build else []
    return (releases[0] if releases else _at_commit(folder, None))[0]


def released_builds(folder: Store, build: str = "") -> dict[str, tuple[Store, float]]:
    """The tag of each build's last release, with its pinned folder and its time, newest first."""
    with _naming(folder.url):
        tags = hub.release_tags(hub.tags(hub.Address.parse(folder.url).repo), build)
    releases = {tag: _at_commit(folder, tag) for tag in tags}
    last: dict[str, str] = {}
    for tag in sorted(tags, key=lambda tag: -releases[tag][1]):
        last.setdefault(tag.partition("-")[0], tag)
    return {tag: releases[tag] for tag in last.values()}


def _at_commit(folder: Store, tag: str | None) -> tuple[Store, float]:
    with _naming(folder.url):
        at = hub.Address.parse(folder.url)
        info = hub.describe(at.repo, tag or at.revision, retries.FOR_DATASETS)
    modified = info.get("lastModified")
    time = datetime.fromisoformat(modified).timestamp() if modified else 0
    return Store(str(replace(at, revision=info["sha"]))), time


def fetch(
    folder: Store, name: str, start: int | None = None, stop: int | None = None
) -> bytes | None:
    """Fetch a file or a range of it in one request, or return None if there is no such file."""
    read = partial(folder.read, name, start, stop)
    with _naming(f"{folder.url}/{name}"), suppress(FileNotFoundError):
        if folder.is_local or folder.is_over_http:  # the HTTP client retries by itself
            return read()
        return retries.retrying(read, drivers.classify, retries.FOR_DATASETS, "read the dataset")
    return None


def fetch_range(folder: Store, name: str, size: int, start: int, stop: int) -> bytes:
    """Fetch a byte range of a file. `size` is the file's size in the manifest."""
    content = fetch_at_least(folder, name, start, stop)
    return content[start:stop] if len(content) == size else content


def fetch_at_least(folder: Store, name: str, start: int, stop: int) -> bytes:
    """Fetch a byte range, or the whole file from a web server that does not support ranges."""
    content = fetch(folder, name, start, stop)
    # Try once more after a short answer, in case the connection and not the file was cut short.
    if content is not None and len(content) < stop - start:
        content = fetch(folder, name, start, stop)
    if content is None:
        raise PretokError(
            f"{name} is missing from {folder.url}. If its build is an older one, "
            "`keep_versions` or `pretok clean --versions` may have removed it."
        )
    return content


def read_ahead(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map over reads with threads, which never retry, so that a trainer can always exit.

    The caller repeats a read that failed in a thread, with retries.
    """

    def attempt(item: T) -> Callable[[], R]:
        retries.may_retry.set(False)
        try:
            result = read(item)
        except Exception:
            return partial(read, item)
        return lambda: result

    return (outcome() for outcome in map_ahead(attempt, items, _THREADS, wait=False))


@contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise PretokError(
            f"The Hub has no {url}. If it is private, set HF_TOKEN to a token that may read it."
        ) from None
    except (OSError, ImportError) as error:
        opening = redacted(f"Cannot read {url}: ")
        reason = (getattr(error, "strerror", None) or str(error)).removeprefix(opening).rstrip(".")
        if url.startswith("hf://") and reason.endswith(("HTTP 401", "HTTP 403")):
            reason += ". If it exists, set HF_TOKEN to a token that may read it"
        raise PretokError(f"{opening}{reason}.") from None
