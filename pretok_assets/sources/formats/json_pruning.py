"""Parse a large JSON value a window at a time, and keep only the fields that a source names.

As Python objects, numbers take some 25 times the room of their text. What is left out is still
parsed, so a record is valid here exactly if it is valid when parsed whole.
"""

import json
import re
from typing import Any

from pretok_assets.sources.faults import NAMES_SHOWN

WINDOW_BYTES = 1 << 18
Wanted = dict[str, bool]
"""Dotted field names. True keeps the whole value, and False only a string or the value's type."""

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'


def _within_brackets(levels: int) -> bytes:
    inner = rb"|[\[{]%s[\]}]" % _within_brackets(levels - 1) if levels else b""
    return rb'(?:[^"\[\]{}]++|%s%s)*+' % (_STRING, inner)


_ITEM = rb'(?:[^"\[\]{},]++|%s|[\[{]%s[\]}])++' % (_STRING, _within_brackets(8))
_ITEMS = re.compile(rb"(?:%s,)++" % _ITEM, re.DOTALL)
_SCALAR = re.compile(rb'%s|[^"\[\]{},: \t\r\n]++' % _STRING, re.DOTALL)
_HALF = rb"\\u[dD][89abAB].."
_CHARACTERS = re.compile(
    rb'(?:[^"\\]++|(?:%s)?\\u(?![dD][89abAB])....|\\[^u])++|%s' % (_HALF, _HALF), re.DOTALL
)
"""Matches string content without splitting a surrogate pair, or else a lone first half."""
_SPACE = re.compile(rb"[ \t\r\n]*+")


class Pruner:
    """Parses one record, a window at a time. Invalid JSON raises `ValueError`."""

    def __init__(self, data: bytes, max_values: int) -> None:
        self._data, self._max_values = data, max_values
        self.at = self.values = 0
        """`values` counts the values that are wanted. Beyond `max_values`, none is kept."""

    def record(self, wanted: Wanted) -> Any:
        value = self._value(wanted, is_needed=False)
        if self._mark():
            raise ValueError("Extra data")
        return value

    def _value(self, wanted: Wanted | None, is_needed: bool = True) -> Any:
        """Parse one value, and keep all of it if `wanted` is None.

        It recurses without a helper in between, so that it can nest as deeply as `json` can.
        """
        if (opening := self._mark()) not in (b"[", b"{"):
            return self._scalar(is_needed)
        held: Any
        held, closing = ([], b"]") if opening == b"[" else ({}, b"}")
        self.at += 1
        is_open = self._mark() != closing
        while is_open:
            while found := _ITEMS.match(self._data, self.at, self.at + WINDOW_BYTES):
                if not (items := _loads(opening + found[0][:-1] + closing)):
                    raise ValueError("Expecting value")
                self._keep(held, items, wanted)
                self.at = found.end()
            if opening == b"[":
                item = self._value(None if wanted is None else {}, wanted is None)
                held += [item] if wanted is None else []
            else:
                key = self._key()
                is_named = wanted is None or _is_named(key, wanted)
                item = self._value(_below(key, wanted), is_named)
                held |= {key: item} if is_named or len(held) <= NAMES_SHOWN else {}
            self._count(wanted is None, held)
            is_open = self._passes(b",")
        if not self._passes(closing):
            raise ValueError("Expecting ',' delimiter")
        return held

    def _keep(self, held: Any, items: Any, wanted: Wanted | None) -> None:
        """Keep the wanted items, and a few other keys so that an error can list what is there."""
        if wanted is None:
            self._count(_values_in(items), held)
            (held.extend if type(held) is list else held.update)(items)
        elif wanted and type(held) is dict:
            for key, item in items.items():
                if _is_named(key, wanted) or len(held) <= NAMES_SHOWN:
                    held[key] = item

    def _scalar(self, is_needed: bool) -> Any:
        if not (found := _SCALAR.match(self._data, self.at)):
            raise ValueError("Unterminated string" if self._mark() == b'"' else "Expecting value")
        if is_needed or self._mark() != b'"':
            value = _loads(found[0])
        else:
            value = self._pass_string(found.end() - 1)
        self.at = found.end()
        return value

    def _pass_string(self, stop: int) -> str:
        self.at += 1
        while self.at < stop:
            end = min(self.at + WINDOW_BYTES, stop)
            for _ in range(3):  # back to the start of a character
                end -= self._data[end] & 0xC0 == 0x80
            if not (found := _CHARACTERS.match(self._data, self.at, end)):
                raise ValueError("Invalid \\escape")
            _loads(b'"%s"' % found[0])
            self.at = found.end()
        return ""

    def _key(self) -> str:
        if self._mark() != b'"':
            raise ValueError("Expecting property name enclosed in double quotes")
        key: str = self._scalar(is_needed=True)
        if not self._passes(b":"):
            raise ValueError("Expecting ':' delimiter")
        return key

    def _count(self, values: int, held: Any) -> None:
        self.values += values
        if self.values > self._max_values:
            held.clear()

    def _mark(self) -> bytes:
        """Skip whitespace, and return the next byte without consuming it."""
        self.at = _SPACE.match(self._data, self.at).end()  # type: ignore[union-attr]
        return self._data[self.at : self.at + 1]

    def _passes(self, mark: bytes) -> bool:
        is_there = self._mark() == mark
        self.at += is_there
        return is_there


def _loads(window: bytes) -> Any:
    return json.loads(window.decode())


def _is_named(key: str, wanted: Wanted) -> bool:
    return any(f"{name}.".startswith(f"{key}.") for name in wanted)


def _below(key: str, wanted: Wanted | None) -> Wanted | None:
    if wanted is None or wanted.get(key):
        return None
    return {
        name[len(key) + 1 :]: all_ for name, all_ in wanted.items() if name.startswith(f"{key}.")
    }


def _values_in(items: Any) -> int:
    pending, values = [items], 0
    while pending:
        inner = pending.pop()
        inner = inner.values() if type(inner) is dict else inner
        values += len(inner)
        pending += [item for item in inner if type(item) in (dict, list)]
    return values
