"""The sentences in which a check gives its result, and how their blanks are filled in.

A sentence is plain text with code in single backticks. It may be published, so it can name a
source but never a file or a document. Wording is not part of a verdict's fingerprint.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from string import Formatter
from typing import Any, Literal

REPORT_A_BUG = (
    "No setting causes this: either a file was altered or pretok has a bug. Build again with a "
    "new `--out`, and report the bug if that fails too."
)
UNKNOWN = "(unknown)"
"""Stands for a value that a stored verdict does not have."""
_FRAGILE = re.compile(r"`| (?= )|(?<= ) ")


@dataclass(frozen=True, kw_only=True)
class Wording:
    """Templates for `str.format`. Besides the columns of the check's query, they may name:

    - `{all}` and `{some}`, as in "all 2,000 documents" and "3 of 2,000 documents";
    - `{examined}` and `{offending}`, which are those two numbers alone;
    - `{limit}`, as in "above the limit of 100,000" or "which chance can explain".

    `{x:%}` is a percentage, `{x:code}` is code, and `{x:token}` is "1 token" or "2,000 tokens".
    """

    unit: str
    """What one row of the query stands for, in the singular."""
    found: str
    """What is wrong. If it names `{some}` or `{offending}`, it is said once. Otherwise it is said
    of each of the worst rows, and in a check with limits also of the highest row that passes."""
    passed: str = ""
    """That nothing is wrong. A check with limits says it only when every figure is zero."""
    advice: str = REPORT_A_BUG
    """What to do about a failure or a warning."""
    advice_if_low: str = ""
    """The same for a figure below the lower limit."""
    excuse: str = ""
    """Why a row that the query marks as `excused` passes although it is above the limit."""
    note: str = ""
    """What the figures describe, if that is not the published data."""
    scale: Literal["number", "share", "chance"] = "number"
    """What the figure and its limits are. A `chance` is a bound from the macro `surprise`."""

    @property
    def is_said_once(self) -> bool:
        return any(name in ("some", "offending") for _, name, *_ in Formatter().parse(self.found))


class _Filler(Formatter):
    def get_value(self, key: int | str, args: Any, kwargs: Mapping[str, Any]) -> Any:
        return kwargs.get(str(key))

    def format_field(self, value: Any, format_spec: str) -> str:
        if value is None:
            return UNKNOWN
        if format_spec == "%":
            return percent(value)
        if format_spec == "code":
            return code(str(value))
        if format_spec:
            return counted(value, format_spec)
        return number(value) if isinstance(value, int | float) else str(value)


def fill(template: str, values: Mapping[str, Any]) -> str:
    return _Filler().vformat(template, (), values)


def literal(text: str) -> str:
    """A template that gives just this text, whatever braces it holds."""
    return text.replace("{", "{{").replace("}", "}}")


def code(text: str) -> str:
    return f"`{spelled(text)}`"


def spelled(text: str) -> str:
    """Escape what would not survive in a sentence: a backtick begins or ends code, a line break
    ends it too, and a browser shows several spaces as one."""
    return _FRAGILE.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\n", r"\n"))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else _digits(value, 4)


def percent(share: float) -> str:
    """To three digits, or more where that would round a part up to the whole."""
    return _digits(100 * share, 6 if 0.9995 <= share < 1 else 3) + "%"


def counted(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'' if amount == 1 else 's'}"


def _digits(value: float, significant: int) -> str:
    return f"{Decimal(f'{value:.{significant}g}'):f}"
