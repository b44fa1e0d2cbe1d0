"""The one way to try a request again."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

import tenacity

T = TypeVar("T")


class PassingFault(Exception):
    """A failure that may not come again, and how long the other side asked to be left alone."""

    def __init__(self, reason: str, asked_seconds: int = 0, status: int | None = None) -> None:
        super().__init__(reason)
        self.asked_seconds, self.status = asked_seconds, status


def with_retries(
    attempt: Callable[[], T], attempts: int, pause: Callable[[PassingFault, int], float]
) -> T:
    """`pause` gives the seconds to wait after a fault, from the number of attempts so far."""

    def wait(state: tenacity.RetryCallState) -> float:
        fault = state.outcome.exception() if state.outcome else None
        assert isinstance(fault, PassingFault)
        return pause(fault, state.attempt_number) if state.attempt_number < attempts else 0

    retry = tenacity.retry_if_exception_type(PassingFault)
    stop = tenacity.stop_after_attempt(attempts)
    return tenacity.Retrying(sleep, stop, wait, retry, reraise=True)(attempt)
