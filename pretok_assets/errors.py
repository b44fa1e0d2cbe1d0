"""The errors that a user can mend. Each says what was found and what to do about it."""


class PretokError(Exception):
    """A run or a check failed."""

    exit_code = 1


class RecipeError(PretokError):
    """The recipe or the command is wrong, and no work was started."""

    exit_code = 2
