"""Which answers are worth another try, and how long they ask to wait."""

import pytest

from pretok_assets.io.retries import TransientError, failure_of


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"RateLimit": '"resolvers";r=0;t=25'}, 26),
        (429, {"RateLimit": '"resolvers"; t=0; r=0'}, 1),
        (429, {"RateLimit": '"pages";r=7;t=200, "api";r=0;t=25'}, 26),
        (429, {"RateLimit": '"api";r=0;t=25', "Retry-After": "60"}, 61),
        (429, {"RateLimit": '"api";r=499;t=25'}, 0),
        (503, {"RateLimit": '"api";r=0;t=25'}, 0),
        (503, {"Retry-After": "7"}, 8),
        (429, {"RateLimit": '"api";r=0', "Retry-After": "9" * 5000}, 0),
        *((status, {}, 0) for status in (408, 425, 500, *range(520, 525))),
    ],
)
def test_a_transient_error_carries_the_wait_that_was_asked_for(status, headers, seconds):
    fault = failure_of(status, headers)
    assert (type(fault), fault.asked_seconds) == (TransientError, seconds)


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 410, 416])
def test_a_refusal_is_final_whatever_it_says_of_waiting(status):
    failure = failure_of(status, {"Retry-After": "7"})
    assert failure.strerror == f"the server answered with HTTP {status}"
    assert isinstance(failure, FileNotFoundError) == (status in (404, 410))
