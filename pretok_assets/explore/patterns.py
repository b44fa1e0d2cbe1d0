"""What `find` looks for: one exact text, or a benchmark's items by the rule of `decontaminate`."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from pretok_assets import sources
from pretok_assets.curate.contamination import benchmarks
from pretok_assets.curate.contamination.leaks import words_to_search
from pretok_assets.curate.contamination.stage import Benchmarks, load_index
from pretok_assets.engine.context import Context
from pretok_assets.errors import InputError
from pretok_assets.recipe.source import Benchmark, as_read, as_sources
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import UnitWriter

Stretch = tuple[int, int]
"""The bytes at which a match starts and stops."""


@dataclass(frozen=True)
class ExactText:
    text: bytes

    def holders(self, texts: list[bytes]) -> list[tuple[int, int]]:
        """The number of each text that holds an item, with that item's. Here there is only one."""
        return [(number, 0) for number, text in enumerate(texts) if self.text in text]

    def stretches(self, text: bytes, item: int) -> Iterator[Stretch]:
        start = -1
        while (start := text.find(self.text, start + 1)) >= 0:
            yield start, start + len(self.text)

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
            stage.make(benchmarks.Settings((as_read(source),)), files, writer)
            items, ngrams = writer.save(finished=True).tables
            tables.append((items, ngrams))
        if not any(ngrams.rows for _, ngrams in tables):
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
        """The index knows words and not bytes, so each leak's ends are found by bisection."""
        stop = 0
        while score := self._score(text[stop:], item):
            start, end = self._first_leak(text[stop:], item, score)
            yield stop + start, (stop := stop + end)

    def _first_leak(self, text: bytes, item: int, score: float) -> Stretch:
        stop = bisect_left(range(len(text)), score, key=lambda n: self._score(text[:n], item))
        size = bisect_left(
            range(stop), score, key=lambda n: self._score(text[stop - n : stop], item)
        )
        return stop - size, stop

    def name(self, item: int) -> str | None:
        (row,) = load_index(self.scratch, self.tables)[1][item : item + 1].to_pylist()
        return "{item_file}, line {item_line}".format(**row)

    def _score(self, text: bytes, item: int) -> float:
        words = words_to_search([text.decode(errors="ignore").encode()])
        _, items, scores = load_index(self.scratch, self.tables)[0].leaks(words)
        return float(scores[items == item].sum())


Pattern = ExactText | BenchmarkItems
