"""What `find` looks for: one exact text, or a benchmark's items by the rule of `decontaminate`."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from unicodedata import normalize

from pretok_assets import sources
from pretok_assets.curate.contamination import benchmarks
from pretok_assets.curate.contamination.leaks import words_to_search
from pretok_assets.curate.contamination.stage import MAX_NGRAMS, Benchmarks, load_index
from pretok_assets.engine.context import Context
from pretok_assets.errors import InputError
from pretok_assets.recipe.source import Benchmark, as_read, as_sources
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.tokenizer.spelling import spell

Stretch = tuple[int, int]
"""The bytes, or the tokens, at which a match starts and stops."""
_PROBE = "A \N{LATIN SMALL LIGATURE FI}\n\tb  c"
_MAY_MISS = (
    "A copy in another case or spacing may be missed, since `fim` can cut it, or the tokenizer "
    "lacks a character of this text."
)
_PIECE = re.compile(rb"[\xe4-\xe9]..|[^\s\xe4-\xe9]+")
"""A Chinese character, or other text between white space."""


def _as_spelled(text: str, context: Context) -> str | None:
    """What a text's tokens spell, or None if the tokenizer lacks one of its characters."""
    with suppress(InputError):
        if context.vocabulary.unk_id not in (ids := context.reference().encode(text)):
            return spell(ids, context.reference())[0].decode(errors="replace").strip()
    return None


@dataclass(frozen=True)
class ExactText:
    forms: frozenset[bytes]
    searches_tokens: bool
    """Whether the tokenizer changes case or spacing, so that other texts may be spelled alike."""
    caveat: str | None

    @classmethod
    def of(cls, text: str, context: Context) -> Self:
        """A tokenizer may compose accents, and a chat template writes arguments as JSON."""
        if text != text.encode(errors="replace").decode():
            raise InputError("The text to find is not valid UTF-8.")
        forms = {text, normalize("NFC", text), normalize("NFD", text)}
        forms |= {json.dumps(text, ensure_ascii=escapes)[1:-1] for escapes in (False, True)}
        normalizes = _as_spelled(_PROBE, context) != _PROBE
        if spelled := normalizes and _as_spelled(text, context):
            forms.add(" " * text[0].isspace() + spelled + " " * text[-1].isspace())
        has_fim = any(source.has_fim for source in context.recipe.sources)
        may_miss = normalizes and (has_fim or not spelled)
        return cls(frozenset(map(str.encode, forms)), normalizes, _MAY_MISS if may_miss else None)

    def holders(self, texts: list[bytes]) -> list[tuple[int, int]]:
        """The number of each text that holds an item, with that item's. Here there is only one."""
        return [*{(n, 0) for form in self.forms for n, text in enumerate(texts) if form in text}]

    def stretches(self, text: bytes) -> Iterator[tuple[int, Stretch]]:
        """Each match in a text, with the number of its item."""
        for form in self.forms:
            start = -1
            while (start := text.find(form, start + 1)) >= 0:
                yield 0, (start, start + len(form))

    def name(self, item: int) -> str | None:
        return None


@dataclass(frozen=True)
class BenchmarkItems:
    scratch: Store
    tables: Benchmarks
    searches_tokens = False

    @classmethod
    def index(cls, context: Context, path: str, fields: Sequence[str], scratch: Store) -> Self:
        """Read and index the items just as the stage `benchmarks` would."""
        path = path if "://" in path else os.path.abspath(os.path.expanduser(path))
        benchmark = Benchmark(name="--items", path=(path,), text_field=tuple(fields))
        alone = {"sources": (), "remove": (), "decontaminate": (benchmark,)}
        files = sources.list_sources(context.recipe.model_copy(update=alone)).lists
        stage, tables = benchmarks.STAGE, []
        for number, source in enumerate(as_sources(benchmark)):
            writer = UnitWriter(scratch, context.sizes, stage.name, str(number), stage.tables, ())
            try:
                stage.make(benchmarks.Settings((as_read(source),)), files, writer)
            except InputError as error:
                advice = "Here `--field` sets `text_field`, and no other key can be set."
                raise InputError(f"{error}\n{advice}") from None
            items, ngrams = writer.save(finished=True).tables
            tables.append((items, ngrams))
        if (count := sum(ngrams.rows for _, ngrams in tables)) > MAX_NGRAMS:
            raise InputError(f"--items: there are over {MAX_NGRAMS:,} n-grams. Give fewer fields.")
        if not count:
            raise InputError(
                "--items: no item has the 8 words that are needed to look for it.\n"
                "Give a short one as TEXT."
            )
        return cls(scratch, tuple(tables))

    @property
    def caveat(self) -> str:
        index, items = load_index(self.scratch, self.tables)
        return (
            f"{(index.needed > 0).sum():,} of the {len(items):,} items are long enough to look for."
        )

    def holders(self, texts: list[bytes]) -> list[tuple[int, int]]:
        text, item, _ = load_index(self.scratch, self.tables)[0].leaks(words_to_search(texts))
        return list(zip(text.tolist(), item.tolist(), strict=True))

    def stretches(self, text: bytes) -> Iterator[tuple[int, Stretch]]:
        """The index knows words, so each n-gram is widened to the pieces that hold it."""
        pieces = list(_PIECE.finditer(text))
        edges, words = words_to_search([each[0] for each in pieces]).edges, words_to_search([text])
        if edges[-1] == len(words.hashes):
            for items, *ends in load_index(self.scratch, self.tables)[0].places(words):
                firsts, lasts = (edges.searchsorted(ends, "right") - 1).tolist()
                for item, first, last in zip(items.tolist(), firsts, lasts, strict=True):
                    yield item, (pieces[first].start(), pieces[last].end())

    def name(self, item: int) -> str | None:
        (row,) = load_index(self.scratch, self.tables)[1][item : item + 1].to_pylist()
        return "{item_file}, line {item_line}".format(**row)


Pattern = ExactText | BenchmarkItems
