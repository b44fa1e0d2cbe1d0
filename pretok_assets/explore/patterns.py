"""What `find` looks for: one exact text, or a benchmark's items by the rule of `decontaminate`."""

import json
import os
import re
from collections.abc import Iterator, Sequence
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

Stretch = tuple[int, int]
"""The bytes at which a match starts and stops."""


@dataclass(frozen=True)
class ExactText:
    forms: frozenset[bytes]

    @classmethod
    def of(cls, text: str) -> Self:
        """A tokenizer may compose accents, and a chat template writes arguments as JSON."""
        forms = {text, normalize("NFC", text), normalize("NFD", text)}
        forms.add(json.dumps(text, ensure_ascii=False)[1:-1])
        return cls(frozenset(form.encode(errors="surrogateescape") for form in forms))

    def holders(self, texts: list[bytes]) -> list[tuple[int, int]]:
        """The number of each text that holds an item, with that item's. Here there is only one."""
        return [*{(n, 0) for form in self.forms for n, text in enumerate(texts) if form in text}]

    def stretches(self, text: bytes, item: int) -> Iterator[Stretch]:
        for form in self.forms:
            start = -1
            while (start := text.find(form, start + 1)) >= 0:
                yield start, start + len(form)

    def name(self, item: int) -> str | None:
        return None


@dataclass(frozen=True)
class BenchmarkItems:
    scratch: Store
    tables: Benchmarks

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

    def counts(self) -> tuple[int, int]:
        """How many items are looked for, and how many there are."""
        index, items = load_index(self.scratch, self.tables)
        return int((index.needed > 0).sum()), len(items)

    def holders(self, texts: list[bytes]) -> list[tuple[int, int]]:
        text, item, _ = load_index(self.scratch, self.tables)[0].leaks(words_to_search(texts))
        return list(zip(text.tolist(), item.tolist(), strict=True))

    def stretches(self, text: bytes, item: int) -> Iterator[Stretch]:
        """The index knows words, so each n-gram is widened to the white space around it."""
        pieces = list(re.finditer(rb"\S+", text))
        edges, words = words_to_search([each[0] for each in pieces]).edges, words_to_search([text])
        if edges[-1] == len(words.hashes):
            for start, stop in load_index(self.scratch, self.tables)[0].places(words, item):
                first, last = edges.searchsorted([start, stop - 1], "right") - 1
                yield pieces[first].start(), pieces[last].end()

    def name(self, item: int) -> str | None:
        (row,) = load_index(self.scratch, self.tables)[1][item : item + 1].to_pylist()
        return "{item_file}, line {item_line}".format(**row)


Pattern = ExactText | BenchmarkItems
