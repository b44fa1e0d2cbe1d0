"""Keep corpus text, ids and file names as text, in Markdown and on a terminal."""

import re
from collections.abc import Iterable, Sequence

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*\[\]<>|&!~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
CODE = re.compile(r"`([^`\n]+)`")
"""Code within a sentence, such as a recipe key in a check's result."""


def printable(text: str) -> str:
    """Spell out what would move the cursor, recolour the screen or reverse the line."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inline(value: object) -> str:
    """One line of Markdown that shows the value and does nothing else."""
    return _MARKUP.sub(r"\\\g<0>", printable(str(value)).replace("\n", "\\n"))


def sentence(text: str) -> str:
    """The same as `inline`, except that code in backticks is shown as code. Not for a table."""
    pieces = enumerate(CODE.split(text))
    return "".join(f"`{printable(piece)}`" if n % 2 else inline(piece) for n, piece in pieces)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(inline, header), ("---" for _ in header), *(map(inline, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
