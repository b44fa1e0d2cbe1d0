"""Call the Hub with retries and time limits, and report its failures without secrets.

The client retries some requests by itself, but no commit or tag, and most have no time limit. Its
exceptions hold the request with its token, so they are never re-raised or chained.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from huggingface_hub import get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, OIDCError
from huggingface_hub.utils import disable_progress_bars, httpx  # type: ignore[attr-defined]

from pretok_assets.errors import PretokError
from pretok_assets.retries import PassingFault, failure_of, is_bad_certificate, with_retries

SILENCE_SECONDS = 120.0
"""Twice the 60 seconds after which the Hub gives up on a commit."""
MAX_UNTOLD_WAIT_SECONDS = 1200
"""The longest wait after a 429 that names no time. All the waits together exceed an hour."""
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
            raise _failure(action, cause)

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
    """Unwrap the RuntimeError in which the client wraps whatever stops an upload."""
    return error.__cause__ or error if type(error) is RuntimeError else error


def _failure(action: str, error: BaseException) -> PassingFault | HubError:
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
        return PassingFault(_shown(text))
    return HubError(f"Could not {action}: {_shown(text)}.")


def _refusal(
    action: str, status: int, said: str, headers: Mapping[str, str]
) -> PassingFault | HubError:
    reason = _shown(f"the Hub answered {status} ({said})")
    if isinstance(failure := failure_of(status, headers), PassingFault):
        return PassingFault(reason, failure.asked_seconds, status)
    advice = f"\nThe token lacks permission, or the account's storage is full. {FREE_STORAGE}"
    return HubError(f"Could not {action}: {reason}.{advice * (status == 403)}", status)


def _shown(text: str) -> str:
    return without_secrets(text)[:500].rstrip(".")


def without_secrets(text: str) -> str:
    with suppress(OIDCError):
        if token := get_token():
            text = text.replace(token, "***")
    return " ".join(_SECRET.sub("***", text).split())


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
