"""Show an error that the user can mend as its message, without pretok's traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from pretok_assets.errors import PretokError, RecipeError, explaining_os_errors
from pretok_assets.quality.text import printable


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
    while error and not isinstance(error, dg.Failure):
        error = error.__cause__ or error.__context__
    if not isinstance(error, dg.Failure):
        return None
    is_of_recipe = error.metadata["exit code"].value == RecipeError.exit_code
    return (RecipeError if is_of_recipe else PretokError)(error.description)
