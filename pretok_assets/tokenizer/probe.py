"""Awkward texts on which two implementations of a tokenizer tend to disagree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

_TEXTS = (
    "Hello, world! It's 9:41 and they'll say we've WON'T; I'M \u2019twas l'\xe9t\xe9.",
    " leading space, trailing space ",
    "two  spaces   three    four\tand\t\ttabs \t mixed",
    "lines\n\n\nand \n \n blank\r\nwindows\rold mac\n",
    " ",
    "\n",
    " " * 67 + "x" + "\n" * 35,
    "In 1984, 3.14159 x 1234567890 = 0x1F2e,   42\n  7 items at $1,000,000.00 (\xbd, \xb2, \u0663)",
    "def f(x):\n    return {'a': [x**2, x//3]}  # ok\n\n\tif (a && b) { /* ->*/ }\n        1",
    "https://example.org/a_b?c=d&e=%20#f user@example.org C:\\dir\\file.txt",
    "caf\xe9 cafe\u0301 \u212b \ufb01 \uff21\uff22 \u1e9b\u0323 \u0130\u0131 \xdf\u017f \u01c5",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002\u3053\u3093\u306b\u3061\u306f \ud55c\uae00 \u1112\u1161",
    "\u041f\u0440\u0438\u0432\u0435\u0442 \u0645\u0631\u062d\u0628\u0627 \u05e9\u05dc\u05d5\u05dd",
    "\u0928\u092e\u0938\u094d\u0924\u0947 \u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35 \u03a3\u03c2",
    "\U0001f600\U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1ef\U0001f1f5 \u2764\ufe0f",
    "a\xa0b\u2003c\u2028d\u2029e\u3000f\x85g\u200bh\ufeffi\xadj\u180ek \xa0 \u2581l",
    "\x00\x01\x0b\x0c\x1b[0m\x1c\x1f\x7f\ufffd\ue000\U000e0001\U0010ffff\U00031350\U0001e4d0",
    "a" * 300 + "=" * 131 + "." * 17 + "ab" * 70,
)
_ADDED_AT_EACH_END = 300


def probe_texts(added: Sequence[str]) -> list[str]:
    """The fixed texts, then the first and last added tokens spelled out among words and spaces."""
    spelled = dict.fromkeys([*added[:_ADDED_AT_EACH_END], *added[-_ADDED_AT_EACH_END:]])
    return [*_TEXTS, "".join(_TEXTS), *(f"{t}a{t}b {t} c\n{t}{t}" for t in spelled)]


@dataclass(frozen=True)
class Disagreement:
    """How often `AutoTokenizer` differs from the reference on the probe, with one example."""

    texts: int
    differing: int
    text: str = ""
    """The example, as a Python literal, so that white space and control characters show."""
    auto_ids: str = ""
    own_ids: str = ""


def narrowed(text: str, differs: Callable[[str], bool]) -> str:
    """Trim both ends of a text for as long as two tokenizers still differ on it."""
    while shorter := next((part for part in (text[:-1], text[1:]) if part and differs(part)), ""):
        text = shorter
    return text
