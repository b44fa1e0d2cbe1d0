"""Read from a dataset folder wherever it is, and retry after transient network errors.

This runs in trainers' environments, so it assumes little of the versions of its libraries.
"""

import errno
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pretok_assets.errors import PretokError
from pretok_assets.hub_address import Address, release_tags
from pretok_assets.hub_links import get_file
from pretok_assets.retries import (
    LONGEST_READ_WAIT_SECONDS,
    PassingFault,
    failure_of,
    is_bad_certificate,
    with_retries,
)
from pretok_assets.store.drivers import SILENCE_SECONDS
from pretok_assets.store.files import Store

_attempts = ContextVar("attempts", default=10)
_LONGEST_PAUSE_SECONDS = 30

T = TypeVar("T")


def pinned(folder: Store, build: str | None = None) -> Store:
    """Pin a Hub folder to a commit, so that a later release cannot change it.

    That is the commit of the build's release, if there is one, and otherwise the current one.
    """
    if not is_on_hub(folder):
        return folder
    releases = list(released_builds(folder, build).values()) if build else []
    return (releases[0] if releases else _at_commit(folder, None))[0]


def released_builds(folder: Store, build: str = "") -> dict[str, tuple[Store, float]]:
    """The tag of each build's last release, with its pinned folder and its time, newest first."""
    refs = _ask_hub(folder, lambda api, at: api.list_repo_refs(at.repo, repo_type="dataset"))
    tags = release_tags((tag.name for tag in refs.tags), build)
    releases = {tag: _at_commit(folder, tag) for tag in tags}
    last: dict[str, str] = {}
    for tag in sorted(tags, key=lambda tag: -releases[tag][1]):
        last.setdefault(tag.partition("-")[0], tag)
    return {tag: releases[tag] for tag in last.values()}


def _at_commit(folder: Store, tag: str | None) -> tuple[Store, float]:
    def pin(api: Any, at: Address) -> tuple[Store, float]:
        info = api.dataset_info(at.repo, revision=tag or at.revision, timeout=SILENCE_SECONDS)
        time = info.last_modified.timestamp() if info.last_modified else 0
        return Store(str(replace(at, revision=str(info.sha)))), time

    return _ask_hub(folder, pin)


def _ask_hub(folder: Store, request: Callable[[Any, Address], T]) -> T:
    def ask() -> T:
        from huggingface_hub import HfApi

        return request(HfApi(), Address.parse(folder.url))

    try:
        return _retried(folder.url, ask)
    except FileNotFoundError:
        raise PretokError(
            f"The Hub has no {folder.url}. If it is private, set HF_TOKEN to a token that may "
            "read it."
        ) from None


def fetch(
    folder: Store, name: str, start: int | None = None, stop: int | None = None
) -> bytes | None:
    """Fetch a file or a range of it in one request, or return None if there is no such file."""
    read = partial(_from_hub, folder) if is_on_hub(folder) else folder.read
    with suppress(FileNotFoundError):
        return _retried(f"{folder.url}/{name}", partial(read, name, start, stop))
    return None


def fetch_range(folder: Store, name: str, size: int, start: int, stop: int) -> bytes:
    """Fetch a byte range of a file. `size` is the file's size in the manifest."""
    content = fetch(folder, name, start, stop)
    # Try once more after a short answer, in case the connection and not the file was cut short.
    if content is not None and len(content) < stop - start:
        content = fetch(folder, name, start, stop)
    if content is None:
        raise PretokError(
            f"{name} is missing from {folder.url}. If its build is an older one, "
            "`keep_versions` or `pretok clean --versions` may have removed it."
        )
    # A web server that does not support ranges sends the whole file.
    return content[start:stop] if len(content) == size else content


def is_on_hub(folder: Store) -> bool:
    return folder.url.startswith("hf://")


def _from_hub(folder: Store, name: str, start: int | None, stop: int | None) -> bytes:
    """Download directly. fsspec's driver would also call the Hub's API, whose rate limit is low."""
    from huggingface_hub import get_session

    def send(method: str, url: str, headers: Mapping[str, str]) -> Any:
        return get_session().request(method, url, headers=headers, timeout=SILENCE_SECONDS)

    wanted = {"Range": f"bytes={start}-{stop - 1}"} if stop else {}
    response = get_file(Address.parse(f"{folder.url}/{name}"), send, wanted)
    response.raise_for_status()
    return bytes(response.content)


def stop_retrying_in_this_thread() -> None:
    _attempts.set(1)


def _retried(url: str, request: Callable[[], T]) -> T:
    def attempt() -> T:
        try:
            return request()
        except (PretokError, FileNotFoundError):
            raise
        except Exception as error:  # each driver has its own exceptions, with no common base
            raise _classify(url, error) from None

    def pause(fault: PassingFault, attempts: int) -> float:
        asked = min(fault.asked_seconds, LONGEST_READ_WAIT_SECONDS)
        seconds = asked or min(2.0**attempts / 4, _LONGEST_PAUSE_SECONDS)
        logging.getLogger("pretok").warning("Waiting %g s to read %s: %s", seconds, url, fault)
        return seconds

    try:
        return with_retries(attempt, _attempts.get(), pause)
    except PassingFault as fault:
        raise PretokError(f"Cannot read {url}, after {_attempts.get()} attempts: {fault}") from None


def _classify(url: str, error: Exception) -> Exception:
    """Convert a driver's error: to a `PassingFault` if a retry might succeed."""
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if not status:
        # Remove the query from any URL, since it may hold a signature.
        reason = re.sub(r"\?\S*=\S+", "", f"{type(error).__name__}: {error}")
        if "://" in url and not _is_users_to_mend(error):
            return PassingFault(reason)
        return PretokError(f"Cannot read {url}: {reason}")
    failure = failure_of(status, getattr(response, "headers", None) or {})
    if isinstance(failure, PassingFault | FileNotFoundError):
        return failure
    reason = f"{failure.strerror}."
    if status in (401, 403) and url.startswith("hf://") and failure.errno != errno.EACCES:
        reason += " If it exists, set HF_TOKEN to a token that may read it."
    return PretokError(f"Cannot read {url}: {reason}")


def _is_users_to_mend(error: Exception) -> bool:
    """Whether no retry can help: the access, driver, address, range or certificate is wrong."""
    return (
        isinstance(error, PermissionError | IsADirectoryError | ImportError | ValueError)
        or (isinstance(error, OSError) and error.errno == errno.EINVAL)
        or any(name in type(error).__name__ for name in ("Credential", "OfflineMode"))
        or is_bad_certificate(error)
    )
