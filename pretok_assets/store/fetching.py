"""Read from a dataset folder wherever it is, and sit out the network's passing faults.

This runs in trainers' environments, so it assumes little of the versions of its libraries.
"""

import errno
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pretok_assets.errors import PretokError
from pretok_assets.hub_address import Address
from pretok_assets.retries import PassingFault, with_retries
from pretok_assets.store.files import Store

_ATTEMPTS = 10
_LONGEST_PAUSE_SECONDS, _LONGEST_ASKED_SECONDS, _SILENCE_SECONDS = 30, 600, 60
_LASTING = PermissionError, IsADirectoryError, ImportError, ValueError

T = TypeVar("T")


def pinned(folder: Store) -> Store:
    """On the Hub, the folder at the commit that it names now, which no release can change."""
    if not _is_on_hub(folder):
        return folder

    def pin() -> Store:
        from huggingface_hub import HfApi

        at = Address.parse(folder.url)
        info = HfApi().dataset_info(at.repo, revision=at.revision, timeout=_SILENCE_SECONDS)
        return Store(str(replace(at, revision=str(info.sha))))

    try:
        return _patiently(folder.url, pin)
    except FileNotFoundError:
        raise PretokError(
            f"The Hub has no {folder.url}. If it is private, set HF_TOKEN to a token that may "
            "read it."
        ) from None


def fetch(
    folder: Store, name: str, start: int | None = None, stop: int | None = None
) -> bytes | None:
    """A file or a range of it, in one request. `None` if there is no such file."""
    read = partial(_from_hub, folder) if _is_on_hub(folder) else folder.read
    with suppress(FileNotFoundError):
        return _patiently(f"{folder.url}/{name}", partial(read, name, start, stop))
    return None


def fetch_range(folder: Store, name: str, size: int, start: int, stop: int) -> bytes:
    """Of a file that the manifest lists with this size."""
    content = fetch(folder, name, start, stop)
    if content is None:
        raise PretokError(
            f"{name} is missing from {folder.url}. A new build deletes the files of the one "
            "before: if there was one, open the dataset again."
        )
    # A web server that knows no ranges sends the whole file.
    return content[start:stop] if len(content) == size else content


def _is_on_hub(folder: Store) -> bool:
    return folder.url.startswith("hf://")


def _from_hub(folder: Store, name: str, start: int | None, stop: int | None) -> bytes:
    """fsspec's driver would also ask the Hub's API about the file, which has far lower limits."""
    from huggingface_hub import get_session, hf_hub_url, utils

    at = Address.parse(f"{folder.url}/{name}")
    url = hf_hub_url(at.repo, at.path, repo_type="dataset", revision=at.revision)
    headers = utils.build_hf_headers()  # type: ignore[attr-defined]
    if stop:
        headers["Range"] = f"bytes={start}-{stop - 1}"
    response = get_session().get(url, headers=headers, timeout=_SILENCE_SECONDS)
    response.raise_for_status()
    return response.content


def _patiently(url: str, request: Callable[[], T]) -> T:
    def attempt() -> T:
        try:
            return request()
        except (PretokError, FileNotFoundError):
            raise
        except Exception as error:  # each driver has its own, with no common base
            raise _classify(url, error) from None

    def pause(fault: PassingFault, attempts: int) -> float:
        seconds = fault.asked_seconds or min(2.0**attempts / 4, _LONGEST_PAUSE_SECONDS)
        logging.getLogger("pretok").warning("Waiting %g s to read %s: %s", seconds, url, fault)
        return seconds

    try:
        return with_retries(attempt, _ATTEMPTS, pause)
    except PassingFault as fault:
        raise PretokError(f"Cannot read {url}, after {_ATTEMPTS} attempts: {fault}") from None


def _classify(url: str, error: Exception) -> Exception:
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if status in (401, 404, 410) and url.startswith("hf://"):
        return FileNotFoundError(url)
    if status:  # the error's own text may hold a signed address
        reason, is_lasting = f"the server answered with HTTP {status}", status < 500
        is_lasting &= status not in (408, 425, 429)
    else:
        reason = f"{type(error).__name__}: {error}"
        is_lasting = "://" not in url or isinstance(error, _LASTING) or _is_setup(error)
    if is_lasting:
        return PretokError(f"Cannot read {url}: {reason}")
    headers = getattr(response, "headers", None) or {}
    asked = re.search(r"(?:^|;t=)(\d+)", headers.get("Retry-After") or headers.get("RateLimit", ""))
    waits = asked and status in (429, 503) and min(int(asked[1]) + 1, _LONGEST_ASKED_SECONDS)
    return PassingFault(reason, waits or 0)


def _is_setup(error: Exception) -> bool:
    """No credentials, the Hub client's offline mode, or an address or a range that is wrong."""
    names = ("Credential", "OfflineMode")
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL
    return is_invalid or any(name in type(error).__name__ for name in names)
