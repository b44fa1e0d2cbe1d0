"""Call the Hub with retries and time limits, and report its failures without secrets.

The client retries some requests by itself, but no commit or tag, and most have no time limit. Its
exceptions hold the request with its token, so they are never re-raised or chained.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from huggingface_hub import get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, OIDCError
from huggingface_hub.utils import disable_progress_bars, httpx  # type: ignore[attr-defined]

from pretok_assets.errors import PretokError, redacted
from pretok_assets.io.retries import (
    Patience,
    TransientError,
    failure_of,
    is_bad_certificate,
    retrying,
)

SILENCE_SECONDS = 120.0
"""Twice the 60 seconds after which the Hub gives up on a commit."""
FOR_RELEASES = Patience(
    attempts=9,
    first_pause_seconds=1,
    rate_limit_pause_seconds=60,
    longest_pause_seconds=1200,
    longest_asked_seconds=math.inf,
)
"""The Hub limits commits by the hour, so the pauses after a 429 add up to more than that."""
FREE_PRIVATE_BYTES = 100 * 10**9
FREE_STORAGE = (
    f"A free account has {FREE_PRIVATE_BYTES // 10**9} GB for all its private repositories, "
    "earlier releases included."
)

_TRANSIENT = (
    httpx.TimeoutException,
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    ConnectionError,
    TimeoutError,
    json.JSONDecodeError,  # The client parses some replies before it looks at their status.
)
_XET_STATUS = re.compile(r"HTTP status \w+ error \((\d{3}) ?([^)]*)\)")
"""hf_xet raises a ConnectionError for any HTTP error, and keeps the status only in its text."""
_TOKEN = re.compile(r"\bhf_[\w.-]{20,}")

T = TypeVar("T")


class HubError(PretokError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Caller:
    note: Callable[[str], None]
    attempts: int = FOR_RELEASES.attempts

    def __call__(self, action: str, request: Callable[[], T]) -> T:
        """Run `request`, which must be safe to repeat. `action` completes "Could not ..."."""

        def attempt() -> T:
            with _time_limit(), disable_progress_bars():
                return request()

        patience = replace(FOR_RELEASES, attempts=self.attempts)
        try:
            return retrying(attempt, partial(_classify, action), patience, action, self.note)
        except BlockingIOError as error:
            advice = "Release again later: finished work is kept."
            failure = HubError(f"Could not {action}: {error.strerror}.\n{advice}")
        raise failure


def _classify(action: str, error: BaseException) -> Exception:
    if type(error) is RuntimeError:  # the client wraps whatever stops an upload in one
        error = error.__cause__ or error
    if isinstance(error, PretokError):
        error.__context__ = None
        return error
    if isinstance(error, HfHubHTTPError):
        said = error.server_message or error.response.reason_phrase
        return _refusal(action, error.response.status_code, said, error.response.headers)
    if isinstance(error, ConnectionError) and (found := _XET_STATUS.search(str(error))):
        return _refusal(action, int(found[1]), found[2], {})
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if isinstance(error, httpx.TransportError):
        text = f"no answer from the Hub ({text})"
    is_lasting = isinstance(error, OfflineModeIsEnabled) or is_bad_certificate(error)
    if isinstance(error, _TRANSIENT) and not is_lasting:
        return TransientError(_shown(text))
    return HubError(f"Could not {action}: {_shown(text)}.")


def _refusal(
    action: str, status: int, said: str, headers: Mapping[str, str]
) -> TransientError | HubError:
    reason = _shown(f"the Hub answered {status} ({said})")
    if isinstance(failure := failure_of(status, headers), TransientError):
        return TransientError(reason, failure.asked_seconds, status)
    advice = f"\nThe token lacks permission, or the account's storage is full. {FREE_STORAGE}"
    return HubError(f"Could not {action}: {reason}.{advice * (status == 403)}", status)


def _shown(text: str) -> str:
    return without_secrets(text)[:500].rstrip(".")


def without_secrets(text: str) -> str:
    with suppress(OIDCError):
        if token := get_token():
            text = text.replace(token, "***")
    return " ".join(_TOKEN.sub("***", redacted(text)).split())


@contextmanager
def _time_limit() -> Iterator[None]:
    """Limit every request through a hook, since the client passes `timeout=None` with some."""

    def limit(request: httpx.Request) -> None:
        request.extensions["timeout"] = httpx.Timeout(SILENCE_SECONDS).as_dict()

    hooks = get_session().event_hooks["request"]
    hooks.append(limit)
    try:
        yield
    finally:
        hooks.remove(limit)
