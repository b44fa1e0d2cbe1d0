"""Words and n-grams as plain Python strings and tuples, and a sample of texts to search."""

import heapq
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.checking.database import Database
from pretok_assets.engine.check import Summary
from pretok_assets.recipe import Source
from pretok_assets.recipe.sandbox import record_template
from pretok_assets.store.runs import read_segments
from pretok_assets.store.tables import TEXTS, gists_of

Ngram = tuple[str, ...]
_BUDGET_BYTES, _MAX_DOCUMENTS = 1_000_000, 500
_MAX_DOCUMENT_BYTES, _BLOCKS = 100_000, 4
_PROBE, _SEGMENTS_SEARCHED = 40, 32
_DROPPED = [
    *((0x27, 0x27), (0x2019, 0x2019), (0x2BC, 0x2BC), (0x300, 0x337), (0x339, 0x36F)),
    (0x591, 0x5BD),
    *((0x5C1, 0x5C2), (0x64B, 0x652), (0x670, 0x670), (0xAD, 0xAD), (0x200C, 0x200F)),
    *((0x2060, 0x2060), (0xFE00, 0xFE0F), (0xFEFF, 0xFEFF)),
]
_ALONE = [(0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF)]
_ALONE += [(0x20000, 0x3FFFF)]


def _within(character: str, ranges: list[tuple[int, int]]) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


class _Spelling(dict[int, str]):
    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFKD", chr(code)).casefold()
        self[code] = ""
        for each in unicodedata.normalize(
            "NFC", "".join(p for p in parts if not _within(p, _DROPPED))
        ):
            kind = unicodedata.category(each)
            if each in "\u2010\u2013\u2212":
                self[code] += "-"
            elif each in "-*/%^!&(" or kind == "Sm":
                self[code] += each
            elif (kind[0] in "PSZC" and kind != "Cn") or _within(each, [(0x1F000, 0x1FAFF)]):
                self[code] += " "
            else:
                self[code] += each.center(3) if _within(each, _ALONE) else each
        return self[code]


_SPELLING = _Spelling()


def _spaced(text: str) -> str:
    """The text with only words, spaces, and the operators that count, each after a tab."""
    text = unicodedata.normalize("NFC", text).translate(_SPELLING)
    marks = re.escape(
        "".join({c for c in set(text) if c in "-*/%^!&" or unicodedata.category(c) == "Sm"})
    )
    letter = f"[^ (0-9{marks}]"
    text = re.sub(f"(?<={letter})-(?={letter})|!(?![=(0-9]|{letter})", " ", text).replace("(", " ")
    return re.sub(f"[{marks}]", r" \t\g<0> ", text) if marks else text


def signed_words_in(text: str) -> list[str]:
    """Each word with the operators before it, and then those after the last word."""
    words = [""]
    for each in _spaced(text).split(" "):
        words[-1] += each.strip() if each[:1] == "\t" else each and f" {each}"
        words += [""] * (each[:1] not in "\t")
    return words


def shingles_in(text: str) -> set[Ngram]:
    *words, last = signed_words_in(text)
    return ngrams_in([*words[:-1], *(f"{word} {last}".rstrip() for word in words[-1:])], 5)


def each_ngram(words: list[str], n: int) -> Iterator[Ngram]:
    return zip(*(words[step:] for step in range(n)), strict=False)


def ngrams_in(words: list[str], n: int) -> set[Ngram]:
    return set(each_ngram(words, n))


def published_sample(name: str, sources: Sequence[Source]) -> tuple[Summary, Summary]:
    """What `read_sample` reads: some texts, and the splits of the rows in which they begin.

    A text counts only in the sources that give it the same gist.
    """
    texts = Summary(f"{name}_texts", query="FROM evidence", evidence=_sample)
    ways = [_gist_maker(source) for source in sources]
    splits = Summary(
        f"{name}_splits",
        divides="provenance",
        summaries=(texts,),
        values={"sources": [source.name for source in sources], "ways": ways},
        query=f"""
            SELECT text_hash, list(split)[:100] AS splits FROM _spans span
            SEMI JOIN _{texts.name} own ON own.text_hash = span.text_hash
                AND $ways[list_position($sources, own.source)]
                    = $ways[list_position($sources, span.source)]
            WHERE copy = 0 AND document_offset = 0 GROUP BY text_hash""",
    )
    return texts, splits


def _gist_maker(source: Source) -> str:
    if source.template and record_template(source.template).without_wording:
        return source.template
    return "chat" if source.chat else ""


def read_sample(database: Database, name: str) -> list[dict[str, Any]]:
    return database.rows(f"""
        FROM _{name}_texts JOIN (
            SELECT text_hash, flatten(list(splits))[:100] AS splits FROM _{name}_splits GROUP BY 1)
        USING (text_hash) ORDER BY text_hash""")


def _sample(database: Database) -> pa.Table:
    """The gists of consecutive documents from the starts of a few blocks, and of similar ones."""
    runs = (run for run in database.selection.runs("sampled_subset") if run.records)
    blocks = heapq.nsmallest(_SEGMENTS_SEARCHED, runs, key=_sort_key)
    sample, left = dict[bytes, dict[str, Any]](), _BUDGET_BYTES
    for number, block in enumerate(blocks, 1):
        segments = _segments(database, block)
        for document in (d for s in islice(segments, 4) for d in s[:_MAX_DOCUMENTS].to_pylist()):
            share = min(number / min(len(blocks), _BLOCKS), 1)
            if left <= _BUDGET_BYTES * (1 - share) or len(sample) >= _MAX_DOCUMENTS * share:
                break
            if (size := len(document["text"])) <= _MAX_DOCUMENT_BYTES or not sample:
                text = document["text"][:_BUDGET_BYTES]
                sample[document["text_hash"]], left = document | {"text": text}, left - size
        if left <= 0 or len(sample) >= _MAX_DOCUMENTS or number >= 4 * _BLOCKS:
            break
    sample |= {
        like["text_hash"]: like for like in _similar_documents(database, blocks, [*sample.values()])
    }
    return pa.Table.from_pylist([*sample.values()], TEXTS).drop_columns(["key", "gist"])


def _segments(database: Database, block: Any) -> Iterator[pa.RecordBatch]:
    for segment in read_segments(database.context.store, block, TEXTS):
        yield segment.set_column(TEXTS.names.index("text"), "text", gists_of(segment))


def _similar_documents(
    database: Database, blocks: list[Any], sample: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Documents from a far larger part of the corpus that share some characters with the middle
    of a sampled one. This brings a document and its near-copy into the sample together."""
    texts = [document["text"] for document in sample[::5]]
    probes = [text[len(text) // 2 :][:_PROBE] for text in texts if len(text) >= 4 * _PROBE]
    pattern = "|".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", probe) for probe in probes)
    segments = (s for run in blocks for s in _segments(database, run))
    known, left = {document["text_hash"] for document in sample}, _BUDGET_BYTES
    for segment in islice(segments, _SEGMENTS_SEARCHED if probes else 0):
        found = segment.filter(pc.match_substring_regex(segment["text"], pattern))
        for like in found[:_MAX_DOCUMENTS].to_pylist():
            size = max(len(like["text"]), _BUDGET_BYTES // _MAX_DOCUMENTS)
            if like["text_hash"] not in known and size <= min(left, _MAX_DOCUMENT_BYTES):
                known, left = known | {like["text_hash"]}, left - size
                yield like


def _sort_key(block: Any) -> str:
    return str(block.data.checksum)
