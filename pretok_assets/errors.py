"""The errors that a user can mend. Each says what was found and what to do about it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

ERRORS_SHOWN = 3
_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s]+(?=@)"
    r"|(?<=://)[^/\s:\[]+:(?!\d*/)[^\s@]+(?=@)"  # a password with a `/`, as AWS's often have
    r"|(?<=\?)[\w.%~&-]+=\S+"
)


def redacted(text: str) -> str:
    """Hide the user, the password and the query of every URL in a text."""
    return _CREDENTIALS.sub("***", text)


class PretokError(Exception):
    """A run or a check failed. The message may quote any URL, since its credentials are hidden."""

    exit_code = 1

    def __init__(self, *args: object) -> None:
        super().__init__(*(redacted(arg) if isinstance(arg, str) else arg for arg in args))


class RecipeError(PretokError):
    """The recipe or the command is wrong, and no work was started."""

    exit_code = 2


class BadRecord(Exception):
    """A record cannot be used. Its arguments are a ledger name, and the rest of the sentence
    "line 12 ..."."""


class BadFile(NamedTuple):
    source: str
    file: str
    problem: str


class InputError(PretokError):
    """A source file is at fault, so trying again is no use until it or the recipe changes."""

    def __init__(self, message: str, files: Sequence[BadFile] = ()) -> None:
        super().__init__(message)
        self.files = tuple(files)

    @classmethod
    def of(cls, files: Iterable[BadFile]) -> Self:
        """Build an error that shows the first few files' problems, and counts the rest."""
        first: dict[tuple[str, str], BadFile] = {}
        for file in files:
            first.setdefault((file.source, file.file), file)
        listed = sorted(first.values())
        lines = [file.problem for file in listed[:ERRORS_SHOWN]]
        if hidden := len(listed) - len(lines):
            lines.append(
                f"... and {hidden:,} more like these: {len(listed):,} files in all. "
                "`pretok build --json` lists them."
            )
        return cls("\n".join(lines), listed)


def is_system_failure(error: Exception) -> bool:
    """Whether the system or network failed. s3fs lets some botocore errors through as they are."""
    libraries = ("botocore.exceptions", "aiobotocore.response")
    return isinstance(error, OSError) or type(error).__module__ in libraries


def named_failure(error: Exception, action: str, advice: str = "") -> OSError:
    """A system failure as the nearest built-in `OSError`, saying what could not be done."""
    kinds = (
        k for k in type(error).__mro__ if issubclass(k, OSError) and k.__module__ == "builtins"
    )
    kind = next(kinds, PermissionError if "Credential" in type(error).__name__ else OSError)
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    message = f"Cannot {action}: {reason.rstrip('.')}." + f" {advice}." * bool(advice)
    failure = kind(redacted(message))
    failure.errno = getattr(error, "errno", None)
    return failure


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Report a system failure, such as a full disk, as a message without a traceback."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        if not is_system_failure(error):
            raise
        raise PretokError(
            f"{error}\nFinished work is kept. Mend this, and run the same command again."
        ) from error


class CallbackFailures:
    """Keeps a callback's exception, which DuckDB would turn into text, and raises it again.

    Use `noting` inside the callback, and `raising` around the query.
    """

    def __init__(self) -> None:
        self._raised: list[BaseException] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except (PretokError, KeyboardInterrupt) as error:
            self._raised.append(error)
            raise

    @contextmanager
    def raising(self) -> Iterator[None]:
        self._raised.clear()
        try:
            yield
        except Exception:
            if self._raised:
                raise self._raised[0] from None
            raise
