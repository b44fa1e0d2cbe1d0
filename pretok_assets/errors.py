"""The errors that a user can mend. Each says what was found and what to do about it."""

from collections.abc import Iterator
from contextlib import contextmanager


class PretokError(Exception):
    """A run or a check failed."""

    exit_code = 1


class RecipeError(PretokError):
    """The recipe or the command is wrong, and no work was started."""

    exit_code = 2


class InputError(PretokError):
    """A source file is at fault, so trying again is no use until it or the recipe changes."""


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """A full disk or a refused write is the user's to mend, and no cause for a traceback."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        # s3fs translates what S3 answers, but not missing credentials or a lost connection.
        if not isinstance(error, OSError) and type(error).__module__ != "botocore.exceptions":
            raise
        raise PretokError(
            f"{error}\nFinished work is kept. Mend this, and run the same command again."
        ) from error
