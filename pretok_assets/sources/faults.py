"""The ways in which a file, or one record of it, can be wrong."""

import difflib
from collections.abc import Iterable

from pretok_assets.sources.model import Problem

_TEXT_NAMES = ("text", "content", "contents", "raw_content", "body", "document", "article", "code")
_FIELDS_SHOWN = 20


class FileFault(Exception):
    """No record of this file can be trusted. The message continues "<file name> ..."."""


class EncodingFault(FileFault):
    def __init__(self, encoding: str, line: int | None = None) -> None:
        where = f" on line {line}" if line else ""
        super().__init__(
            f"has bytes{where} that are not {encoding}.\n"
            "Set `encoding` on this source to the one it was saved in, such as cp1252 or utf-16."
        )


def too_large(max_bytes: int) -> Problem:
    return Problem(
        "too_large",
        f"is larger than the limit of {max_bytes / 1e6:g} MB for a document.\n"
        "Raise `sample.max_document_mb`, or cut a text file into documents with `separator`.",
    )


def lacks(noun: str, wanted: str, present: Iterable[str]) -> str:
    """Say which fields or columns there are in place of `wanted`, and which to try."""
    names = [name[:60].encode(errors="replace").decode() for name in present]
    shown = ", ".join(names[:_FIELDS_SHOWN]) + (", ..." if len(names) > _FIELDS_SHOWN else "")
    likely = difflib.get_close_matches(wanted, names, n=1, cutoff=0.75) or [
        name for name in names if name.rpartition(".")[2].lower() in _TEXT_NAMES
    ]
    setting = f"text_field: {likely[0]}" if likely else "text_field"
    return f'has no {noun} "{wanted}" (it has: {shown or "none"}).\nSet `{setting}` on this source.'
