"""Refuse a file whose start shows that it is not text in the format that it is read as."""

import re

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import RAW_WARC, FileFault, TarFault

HEAD_BYTES = 8192
_CONTROL = re.compile(rb"[\0-\x07\x0e-\x1a]")
_WARC = re.compile(rb"WARC/\d\.\d+\r?\n")
_UTF16 = re.compile(rb"(?:\xff\xfe|\xfe\xff|\0?(?:[^\0]\0){4})")


def is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[148:157]


def require_text(head: bytes, kind: str, source: Source) -> None:
    head = head[:HEAD_BYTES]
    if is_tar(head):
        raise TarFault("is a tar archive, but its name does not say so.\nEnd its name with .tar.")
    if kind != "wet" and _WARC.match(head):
        is_raw = re.search(rb"\nWARC-Type: (?!warcinfo|conversion)", head)
        raise FileFault(RAW_WARC if is_raw else "is a WET file.\nSet `format: wet` on this source.")
    if kind != "text" or source.encoding.startswith(("utf-16", "utf-32")) or _UTF16.match(head):
        return
    # About 8% of random bytes are control bytes. Text may have many too, as a log does, so a file
    # is called binary only if it also has a NUL or bytes that do not decode.
    controls = len(_CONTROL.findall(head.replace((source.separator or "\n").encode(), b"")))
    is_odd = b"\0" in head or "\ufffd" in head.decode(source.encoding, "replace")[:-1]
    if head.startswith(b"%PDF-") or (is_odd and controls > max(4, len(head) / 50)):
        reason = (
            "a PDF" if head.startswith(b"%PDF-") else f"{controls:,} control bytes at its start"
        )
        raise FileFault(
            f"is binary ({reason}), and would give garbage as text.\n"
            "Name it in `exclude`, or set `on_bad_file: skip`."
        )
