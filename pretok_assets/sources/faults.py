"""The ways in which a file, or one record of it, can be wrong."""

import difflib
from collections.abc import Iterable

from pretok_assets.sources.model import Problem

_TEXT_NAMES = ("text", "content", "contents", "raw_content", "body", "document", "article", "code")
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", bytes: "bytes"}
NAMES_SHOWN = 20
RAW_WARC = (
    "is a WARC of raw pages or their metadata, and pretok extracts no text from HTML.\n"
    "Use the crawl's WET files, or extract the text first."
)


class FileFault(Exception):
    """No record of this file can be trusted. The message continues "<file name> ..."."""


class TarFault(FileFault):
    """The file turns out to be a tar archive, which its name did not say."""


class EncodingFault(FileFault):
    def __init__(self, encoding: str, line: int | None = None) -> None:
        where = f" on line {line}" if line else ""
        super().__init__(
            f"has bytes{where} that are not {encoding}.\n"
            "Set `encoding` on this source to the one it was saved in, such as cp1252 or utf-16. "
            "If `encoding` is right, the file is damaged."
        )


class SettingFault(Exception):
    """The file cannot be read until a setting changes. It is sound, so it is never skipped."""


def too_large(max_bytes: int) -> Problem:
    return Problem(
        "too_large",
        f"is larger than the limit of {max_bytes / 1e6:g} MB for a document.\n"
        "Raise `sample.max_document_mb`, or cut a text file into documents with `separator`.",
    )


def kind_of(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), "a number")


def shown_names(present: Iterable[str]) -> str:
    names = [name[:60].encode(errors="replace").decode() for name in present]
    return ", ".join(names[:NAMES_SHOWN]) + ", ..." * (len(names) > NAMES_SHOWN) or "none"


def lacks(noun: str, wanted: str, present: Iterable[str], key: str = "text_field") -> str:
    """Say which fields or columns there are in place of `wanted`, and which to try."""
    names = [name[:60].encode(errors="replace").decode() for name in present]
    usual = _TEXT_NAMES if key == "text_field" else ("messages", "conversation")
    likely = difflib.get_close_matches(wanted, names, n=1, cutoff=0.75) or [
        name for name in names if name.rpartition(".")[2].lower() in usual
    ]
    setting = f"{key}: {likely[0]}" if likely and key != "template" else key
    has = shown_names(names)
    return f'has no {noun} "{wanted}" (it has: {has}).\nSet `{setting}` on this source.'
