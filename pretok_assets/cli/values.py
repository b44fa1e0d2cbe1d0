"""Any value that a command or a query can give, as text and as strict JSON."""

import json
import math
from decimal import Decimal


def as_text(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def as_json_text(value: object) -> str:
    return json.dumps(_plain(value), indent=2)


def _plain(value: object) -> object:
    match value:
        case None | int() | str():
            return value
        case float():  # JSON has no NaN and no infinity
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {as_text(key): _plain(item) for key, item in value.items()}
    return as_text(value)
