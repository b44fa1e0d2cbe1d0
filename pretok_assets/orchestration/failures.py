"""Show an error that the user can mend as its message, without pretok's traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from pretok_assets.dataset.text import printable
from pretok_assets.errors import PretokError, explaining_os_errors


@contextmanager
def explained() -> Iterator[None]:
    try:
        with explaining_os_errors():
            yield
    except PretokError as error:
        code = {"exit code": error.exit_code}
        raise dg.Failure(printable(str(error)), code, allow_retries=False) from None


def error_behind(error: BaseException | None) -> PretokError | None:
    """The error that `explained` turned into a failure, however Dagster has wrapped it since."""
    # Dagster's wrapping can make the chain of causes a cycle.
    seen = set()
    while error and id(error) not in seen:
        if isinstance(error, dg.Failure):
            return error.__context__ if isinstance(error.__context__, PretokError) else None
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None
