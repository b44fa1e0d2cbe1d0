"""Show an error that the user can mend as its message, without pretok's traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from pretok_assets.errors import PretokError, explaining_os_errors
from pretok_assets.orchestration.work import Work
from pretok_assets.quality.text import printable


@contextmanager
def explained(work: Work | None = None) -> Iterator[None]:
    """Dagster swallows the error itself, so `work` keeps it for whoever started the run."""
    try:
        with explaining_os_errors():
            yield
    except Exception as error:
        if work:
            work.failure = error
        if isinstance(error, PretokError):
            raise dg.Failure(printable(str(error)), allow_retries=False) from None
        raise
