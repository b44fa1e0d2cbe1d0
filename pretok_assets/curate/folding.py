"""Reduce a text to its words and operators, in UTF-8, with a space for any other character.

Words are lower-cased, and lose their accents and apostrophes. In a script that is written without
spaces, each character is a word. An opening bracket stays, since `!` before it is an operator.
"""

import html
import re
import threading
import unicodedata
from functools import lru_cache

import numpy as np
import pyarrow as pa

# Apostrophes, then the accents of Latin, Greek, Cyrillic, Hebrew and Arabic, then invisible marks.
# U+0338 stays, since it is the stroke that negates an operator.
_LEFT_OUT = re.compile(
    "['\u2019\u02bc\u0300-\u0337\u0339-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u0670"
    "\xad\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff]"
)
# Thai, Lao, Myanmar, Khmer, the kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
_FITS_IN_CACHE = 2**18
_OPERATORS = "+-*/%^=<>!&|~"
_OPERATOR_DIGITS = bytes.maketrans(b"0123456789abcdef", bytes(range(16, 32)))
"""Any other operator is folded to its code point, written in these control bytes."""
_AS_HYPHENS = str.maketrans("\N{HYPHEN}\N{EN DASH}\N{MINUS SIGN}", "---")
OPERATOR_BYTES = _OPERATORS.encode() + bytes(range(16, 32))
# A text that is escaped several times has several backslashes.
_CODE_POINTS = re.compile(rb"\\\\{0,7}(?:'|u([0-9a-fA-F]{4}(?:\\{1,8}u[0-9a-fA-F]{4})*+))")
_ENTITY = re.compile(rb"&(?:amp;){0,7}(#?\w{1,10};)")


def folded(text: bytes) -> bytes:
    return _folder(threading.get_ident()).fold(text)


def unescaped(text: bytes) -> bytes:
    """Undo the escapes of JSON and HTML, in which a raw notebook or page holds its text."""
    text = _CODE_POINTS.sub(_characters, text)
    text = _ENTITY.sub(lambda found: html.unescape(f"&{found[1].decode()}").encode(), text)
    return re.sub(rb"\\[nrt]", b" ", text)


def _characters(escapes: re.Match[bytes]) -> bytes:
    digits = (escapes[1] or b"0027").translate(None, rb"\u").decode()
    return bytes.fromhex(digits).decode("utf-16-be", "replace").encode()


def _fold(character: str) -> bytes:
    bare = _LEFT_OUT.sub("", unicodedata.normalize("NFKD", character).casefold())
    folded = ""
    for each in unicodedata.normalize("NFC", bare).translate(_AS_HYPHENS):
        # Count unassigned code points as letters, except in the emoji blocks. Unicode nearly always
        # assigns them that way, so newer versions give the same words.
        category, is_emoji = unicodedata.category(each), "\U0001f000" <= each <= "\U0001faff"
        if each in f"{_OPERATORS}(":
            folded += each
        elif category == "Sm":
            folded += f"{ord(each):05x}".translate(_OPERATOR_DIGITS)
        elif (category[0] in "LNM" or category == "Cn") and not is_emoji:
            folded += f" {each} " if _UNSPACED.match(each) else each
        else:
            folded += " "
    return folded.encode()


class _Folder:
    """Normalizes text, and caches the result for each character when it first meets it."""

    def __init__(self) -> None:
        self._slots = np.full(0x110000, -1, np.int32)
        self._folded = pa.array([], pa.binary())
        self._ascii = b"".join(_fold(chr(code)) or b" " for code in range(128)).ljust(256)

    def fold(self, text: bytes) -> bytes:
        if text.isascii():
            return text.translate(self._ascii, b"'")
        whole = unicodedata.normalize("NFC", text.decode())
        starts = range(0, len(whole), _FITS_IN_CACHE)
        return b"".join(self._fold_any(whole[start : start + _FITS_IN_CACHE]) for start in starts)

    def _fold_any(self, text: str) -> memoryview:
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        if (slots := self._slots.take(codes)).min() < 0:
            new = np.unique(codes[slots < 0])
            learnt = pa.array([_fold(chr(code)) for code in new.tolist()], pa.binary())
            self._folded = pa.concat_arrays([self._folded, learnt])
            self._slots[new] = np.arange(len(self._folded) - len(new), len(self._folded))
            slots = self._slots.take(codes)
        _, offsets, content = self._folded.take(slots).buffers()
        return memoryview(content)[: np.frombuffer(offsets, np.int32)[len(slots)]]


_folder = lru_cache(maxsize=8)(lambda thread: _Folder())
