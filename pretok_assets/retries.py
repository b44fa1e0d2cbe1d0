"""The one way to try a request again. It uses no library, since a trainer may have none."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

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
    for made in range(1, attempts):
        try:
            return attempt()
        except PassingFault as fault:
            sleep(pause(fault, made))
    return attempt()
