"""A step that masks e-mail addresses. It misses those written as `name at host dot org`."""

import re

# The lookbehind keeps the search linear in a long run of letters.
ADDRESS = re.compile(r"(?<![\w.+%-])[\w.+%-]+@(?:[\w-]+\.)+[^\W\d_]{2,}")


def mask(record: dict, replacement: str = "email@example.com") -> dict:
    text = record["text"] or ""
    return {"text": ADDRESS.sub(lambda _: replacement, text) if "@" in text else text}
