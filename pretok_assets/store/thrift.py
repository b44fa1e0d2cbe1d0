"""Write Thrift's compact protocol, in which Parquet's page headers and footer are."""

from typing import Any

Struct = dict[int, Any]
"""A structure's fields by their numbers, in rising order and at most 15 apart."""


class Long(int):
    """A 64-bit integer. A plain `int` has 32 bits."""


_TYPES = {bool: 1, int: 5, Long: 6, bytes: 8, list: 9, dict: 12}


def varint(number: int) -> bytes:
    low = bytearray()
    while number >= 0x80:
        low.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*low, number])


def encode(value: Any) -> bytes:
    """A `bool` may only be an item of a list, and a list may not be empty."""
    match value:
        case bool():
            return b"\1" if value else b"\2"
        case int():
            return varint(value << 1 ^ value >> 63)
        case bytes():
            return varint(len(value)) + value
        case list():
            header = bytes([min(len(value), 15) << 4 | _TYPES[type(value[0])]])
            return b"".join([header, varint(len(value)) * (len(value) >= 15), *map(encode, value)])
    fields, last = list[bytes](), 0
    for number, field in value.items():
        fields += bytes([(number - last) << 4 | _TYPES[type(field)]]), encode(field)
        last = number
    return b"".join([*fields, b"\0"])
