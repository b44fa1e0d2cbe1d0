"""Small typed JSON files in the store, and the fingerprints that name them.

A record that is absent, damaged or of another format version reads as `None`. That means
"not done yet", so the work behind it is simply done again.
"""

import dataclasses
import json
from functools import cache
from typing import Any, TypeVar

import xxhash
from pydantic import BaseModel, TypeAdapter

from pretok_assets.store.files import Store

FORMAT_VERSION = 1
"""The version of the records. It is in every fingerprint. Each stage also has its own version."""

T = TypeVar("T")


def fingerprint(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(_canonical([FORMAT_VERSION, parts]))


def content_fingerprint(*parts: object) -> str:
    """Fingerprint values, replacing each that has an `identity` by it.

    A file therefore counts by its content, and not by its name or location.
    """
    text = json.dumps(parts, sort_keys=True, default=_content)
    return fingerprint(text)


def _content(value: object) -> object:
    identity = getattr(value, "identity", value)
    return identity if isinstance(identity, str) else _plain(identity)


def save_record(store: Store, name: str, record: object) -> None:
    envelope = {"format_version": FORMAT_VERSION, "checksum": fingerprint(record), "record": record}
    store.write(name, _canonical(envelope))


def load_record(store: Store, name: str, kind: type[T]) -> T | None:
    try:
        envelope = json.loads(store.read(name))
        if envelope["checksum"] != fingerprint(envelope["record"]):
            return None
        record: T = _adapter(kind).validate_python(envelope["record"])  # type: ignore[arg-type]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return record


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=_plain).encode()


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return vars(value)
    raise TypeError(f"{type(value).__name__} has no canonical form")
