"""Call the Hub patiently, and report its failures without secrets.

The client retries some requests by itself but no commit or tag, and sets no time limit on most.
Its exceptions hold the request, token and all, so none of them is passed on or chained.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from huggingface_hub import get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, OIDCError
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    disable_progress_bars,
    httpx,
    parse_ratelimit_headers,
)

from pretok_assets.errors import PretokError
from pretok_assets.retries import PassingFault, with_retries

SILENCE_SECONDS = 120.0
"""The Hub gives up on a commit after 60."""
MAX_UNTOLD_WAIT_SECONDS = 1200
"""For a 429 that names no time. All the attempts together outlast an hourly limit."""

_TRANSIENT = (
    httpx.TimeoutException,
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    ConnectionError,
    TimeoutError,
    json.JSONDecodeError,  # The client parses some replies before it looks at their status.
)
_SECRET = re.compile(r"\bhf_[\w.-]{20,}|(?<=://)[^/\s]+(?=@)|(?<=\?)\S*=\S+")

T = TypeVar("T")


class HubError(PretokError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Caller:
    note: Callable[[str], None]
    attempts: int = 9

    def __call__(self, action: str, request: Callable[[], T]) -> T:
        """Run `request`, which must be safe to repeat. `action` completes "Could not ..."."""

        def attempt() -> T:
            try:
                with _time_limit(), disable_progress_bars():
                    return request()
            except Exception as error:
                cause = _cause(error)
            if isinstance(cause, PretokError):
                cause.__context__ = None
                raise cause
            status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else None
            if (asked := _asked_seconds(cause)) is None:
                raise HubError(f"Could not {action}: {_describe(cause)}.", status)
            raise PassingFault(_describe(cause), asked, status)

        def pause(fault: PassingFault, attempts: int) -> int:
            backoff = (60 if fault.status == 429 else 1) << (attempts - 1)
            seconds = fault.asked_seconds or min(backoff, MAX_UNTOLD_WAIT_SECONDS)
            self.note(f"Waiting {seconds} s to {action}: {fault}.")
            return seconds

        try:
            return with_retries(attempt, self.attempts, pause)
        except PassingFault as fault:
            advice = "Release again later: finished work is kept."
            failure = HubError(f"Could not {action}: {fault}.\n{advice}", fault.status)
        raise failure


def _cause(error: BaseException) -> BaseException:
    """The client wraps whatever stops an upload in a RuntimeError."""
    return error.__cause__ or error if type(error) is RuntimeError else error


def _asked_seconds(error: BaseException) -> int | None:
    """0 when the Hub names no time to wait, and None when trying again would not help."""
    if not isinstance(error, HfHubHTTPError):
        is_transient = isinstance(error, _TRANSIENT) and not isinstance(error, OfflineModeIsEnabled)
        return 0 if is_transient else None
    status, headers = error.response.status_code, error.response.headers
    if status not in (408, 429) and status < 500:
        return None
    limit = parse_ratelimit_headers(headers)
    if status == 429 and limit and limit.remaining == 0:
        return limit.reset_in_seconds + 1
    told = headers.get("Retry-After", "")
    return int(told) + 1 if told.isdecimal() else 0


def _describe(error: BaseException) -> str:
    if isinstance(error, HfHubHTTPError):
        said = error.server_message or error.response.reason_phrase
        text = f"the Hub answered {error.response.status_code} ({said})"
    elif isinstance(error, httpx.TransportError):
        text = f"no answer from the Hub ({str(error) or type(error).__name__})"
    else:
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return without_secrets(text)[:500].rstrip(".")


def without_secrets(text: str) -> str:
    with suppress(OIDCError):
        if token := get_token():
            text = text.replace(token, "***")
    return " ".join(_SECRET.sub("***", text).split())


@contextmanager
def _time_limit() -> Iterator[None]:
    """A hook, because the client passes an explicit `timeout=None` with some requests."""

    def limit(request: httpx.Request) -> None:
        request.extensions["timeout"] = httpx.Timeout(SILENCE_SECONDS).as_dict()

    hooks = get_session().event_hooks["request"]
    hooks.append(limit)
    try:
        yield
    finally:
        hooks.remove(limit)
