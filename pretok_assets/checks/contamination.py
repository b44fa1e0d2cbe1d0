"""Check that the benchmarks were read as asked, that the dropped documents really leak them, and
that no leak is left."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from pretok_assets.checks.encoding import SourceTexts
from pretok_assets.checks.plain_words import (
    BUDGET_BYTES,
    Ngram,
    each_ngram,
    ngrams_in,
    published_sample,
    read_sample,
    words_in,
)
from pretok_assets.checks.rereading import FAULTS, compare_with_files, is_excluded, of_other_splits
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.database import Database
from pretok_assets.engine.stage import Unit
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.source import as_read, as_source
from pretok_assets.sources import SourceFile
from pretok_assets.store.manifests import Manifest

_ITEMS, _DOCUMENTS = 50, 100
_whole = partial(Check, scope="all")
Item = tuple[str, str, int]
"""A benchmark item, as its benchmark, its file and its ordinal in that file."""


def _items(database: Database) -> Iterator[tuple[Item, list[str]]]:
    cursor = database.execute("SELECT benchmark, file, ordinal, text FROM _benchmarks")
    while rows := cursor.fetchmany(2**10):
        for benchmark, file, ordinal, text in rows:
            if len(words := words_in(text)) >= 8:
                yield (benchmark, file, ordinal), words


def _ngrams_of(item: list[str]) -> Iterator[Ngram]:
    return each_ngram(item, min(len(item), 13))


def leaked_by(database: Database, texts: list[str]) -> list[dict[Item, float]]:
    """For each text, the items that it leaks and their scores. The items are streamed."""
    holders = defaultdict(list)
    for number, words in enumerate(map(words_in, texts)):
        for ngram in ngrams_in(words, 13):
            holders[ngram].append(number)
    lines = [f" {' '.join(words_in(text))} " for text in texts]
    starts = {ngram for line in lines for ngram in ngrams_in(line.split(), 8)}
    met = {}
    for item, words in _items(database):
        if len(whole := tuple(words)) < 13 and whole[:8] in starts:
            holders[whole] = [n for n, line in enumerate(lines) if f" {' '.join(whole)} " in line]
        if not holders.keys().isdisjoint(_ngrams_of(words)):
            met[item] = set(_ngrams_of(words))
    leaked: list[dict[Item, float]] = [{} for _ in texts]
    for item, own in _without_shared(database, met).items():
        for number, held in Counter(n for ngram in own for n in holders.get(ngram, ())).items():
            if 2 * held >= len(own):
                leaked[number][item] = held / len(own)
    return leaked


def _without_shared(database: Database, met: dict[Item, set[Ngram]]) -> dict[Item, set[Ngram]]:
    """Each item's n-grams, without those that many items share, such as an instruction's."""
    wanted, sharers = set().union(*met.values()), Counter[tuple[str, Ngram]]()
    seen: dict[str, set[int]] = defaultdict(set)
    for (benchmark, *_), words in _items(database) if met else ():
        if len(seen[benchmark]) >= 20 and wanted.isdisjoint(_ngrams_of(words)):
            continue  # past 20 items, the size of the benchmark no longer changes `is_own`
        if (digest := hash(ngrams := frozenset(_ngrams_of(words)))) not in seen[benchmark]:
            seen[benchmark].add(digest)
            sharers.update((benchmark, ngram) for ngram in ngrams & wanted)

    def is_own(benchmark: str, ngram: Ngram) -> bool:
        count = sharers[benchmark, ngram]
        return count <= 2 or (count <= 10 and 2 * count <= len(seen[benchmark]))

    return {item: {n for n in ngrams if is_own(item[0], n)} for item, ngrams in met.items()}


def _files_read(made: Iterable[tuple[Unit, Manifest]]) -> list[SourceFile]:
    return [file for unit, _ in made for file in unit.inputs]


def read_benchmarks_again(
    database: Database, benchmarks: list[Source], chosen: list[SourceFile]
) -> pa.Table:
    rows: list[dict[str, Any]] = []
    for benchmark in benchmarks:
        stored = database.rows(
            f"""
            SELECT *, benchmark AS source FROM _benchmarks WHERE benchmark = $name AND text <> ''
            ORDER BY file, ordinal LIMIT {_ITEMS}""",
            {"name": benchmark.name},
        )
        own = [file for file in chosen if file.source == benchmark.name]
        rows += compare_with_files(stored, own, benchmark) if stored else []
        unwanted = of_other_splits(benchmark, own) + [
            file.name for file in own if is_excluded(file.name, benchmark.exclude)
        ]
        rows += [{"source": benchmark.name, "file": f, "fault": "is not wanted"} for f in unwanted]
    return pa.Table.from_pylist(rows, FAULTS)


def benchmark_checks(recipe: Recipe) -> Iterator[Check]:
    yield _whole(
        name="matches_benchmark_files",
        description="The first items of each benchmark are the same when Python's own libraries "
        "read its file.",
        wording=Wording(
            unit="item",
            found="Reading the benchmark files a second time gave another result for {some}",
            passed="Reading the benchmark files a second time, with Python's own libraries, gave "
            "the same text and id for {all} sampled",
            advice="Compare the file with the benchmark's settings, such as `format`, `split` and "
            "`where`. If they are right, pretok has a bug: please report it.",
        ),
        values={"benchmarks": [as_read(as_source(each)) for each in recipe.decontaminate]},
        choose=_files_read,
        evidence=read_benchmarks_again,
        query="FROM evidence",
    )
    yield _whole(
        name="items_indexed",
        description="At least half of each benchmark's items have the 8 words that are needed to "
        "look for them.",
        wording=Wording(
            unit="benchmark",
            found="{benchmark}: the search for leaks covers only {long_enough} of {items:item}, "
            "as the others are too short to look for",
            passed="At least half of each benchmark's items are long enough to look for",
            advice="Join several fields, such as the question and its answer, with a `template`.",
        ),
        blocking=False,
        worst_first="long_enough / greatest(items, 1), benchmark",
        values={"names": [each.name for each in recipe.decontaminate]},
        query="""
            SELECT benchmark, count(ngrams) AS items, count(*) FILTER (ngrams > 0) AS long_enough,
                   CASE WHEN long_enough = 0 OR 2 * long_enough < items
                       THEN 'has too few long items' END AS fault
            FROM (SELECT unnest($names) AS benchmark) LEFT JOIN _benchmarks USING (benchmark)
            GROUP BY benchmark""",
    )


def _some_leaks(view: str) -> str:
    """A sample of the leaks: half are those with the lowest scores, and half are chosen by hash."""
    return f"""
        (FROM {view} ORDER BY score, text_hash, item_ordinal LIMIT {_DOCUMENTS // 2})
        UNION (FROM {view} ORDER BY hash(text_hash, item_ordinal) LIMIT {_DOCUMENTS // 2})
        ORDER BY text_hash, file, ordinal"""


def score_again(database: Database) -> pa.Table:
    """Score a sample of the leaks again. A document that does not fit the budget is left out."""
    sample = database.rows(_some_leaks("_some_leaks"))
    stored = SourceTexts(database, {leak["block"] for leak in sample})
    texts, left = dict[bytes, str](), 2 * BUDGET_BYTES
    for leak in sample:
        if leak["text_hash"] not in texts and len(text := stored.record(leak)["text"]) <= left:
            texts[leak["text_hash"]], left = text, left - len(text)
    leaked = dict(zip(texts, leaked_by(database, [*texts.values()]) if texts else [], strict=True))
    rows = []
    for leak in (leak for leak in sample if leak["text_hash"] in texts):
        item = leak["benchmark"], leak["item_file"], leak["item_ordinal"]
        is_right = abs(leaked[leak["text_hash"]].get(item, -1) - leak["score"]) < 1e-6
        rows.append(leak | {"fault": None if is_right else "does not hold that share of the item"})
    return pa.Table.from_pylist(rows if sample else [{}], FAULTS)


def checks(recipe: Recipe) -> Iterator[Check]:
    yield _whole(
        name="scores_agree",
        description="For a sample of the leaks, a second computation in plain Python finds the "
        "same share of the benchmark item in the document.",
        wording=Wording(
            unit="leak",
            found="A second computation gives another score for {some} sampled",
            passed=f"A second computation confirms the score of every leak that it sampled, which "
            f"is up to {_DOCUMENTS} of those found",
        ),
        evidence=score_again,
        summaries=(
            Summary("some_leaks", divides="contamination", query=_some_leaks("_contamination")),
        ),
        query="FROM evidence",
    )


_DROPPED = "(FROM _left_out WHERE reason = 'contaminated' AND copy = 0)"


def decision_checks(recipe: Recipe) -> Iterator[Check]:
    """These run with `mixed`, because only that stage knows which documents are for training."""
    if blocked := [each.name for each in recipe.decontaminate if each.action == "block"]:
        yield _whole(
            name="no_blocked_leak",
            description="No training document holds an item of a benchmark that has `action: "
            "block`.",
            wording=Wording(
                unit="leak",
                found="The training documents hold {offending:leak} of a benchmark that has "
                "`action: block`",
                passed="No training document holds an item of a benchmark that has `action: block`",
                advice='Run `pretok sql RECIPE "FROM contamination"` to list them. Then remove '
                "those documents, or set `action: drop` on the benchmark.",
            ),
            values={"blocked": blocked},
            query=f"""
                SELECT source, file, line, CASE WHEN source IS NOT NULL THEN format(
                    'leaks {{}} ({{}}, line {{}})', benchmark, item_file, item_line) END AS fault
                FROM (SELECT unnest($blocked) AS benchmark) LEFT JOIN (
                    FROM _contamination SEMI JOIN {_DROPPED} USING (source, file, ordinal))
                    USING (benchmark)""",
        )
    if recipe.decontaminate:
        yield _whole(
            name="contaminated_share",
            description="Few of a source's documents are dropped for holding a benchmark item "
            "(`checks.max_contaminated_share`).",
            wording=Wording(
                unit="source",
                scale="share",
                found="{source}: the build dropped {documents} of {sampled:document} ({figure:%}) "
                "for holding a benchmark item, {limit}",
                passed="No document was dropped for holding a benchmark item",
                advice='Some items may be common text: run `pretok sql RECIPE "FROM '
                'contamination"` to see which. If the leaks are real, raise '
                "`checks.max_contaminated_share`.",
            ),
            blocking=False,
            at_most=recipe.checks.max_contaminated_share,
            query=f"""
                SELECT source, coalesce(dropped, 0) AS documents, sampled,
                       documents / sampled AS figure
                FROM (
                    SELECT source, sum(amount) AS sampled FROM _ledger
                    WHERE item = 'sampled' AND quantity = 'documents' GROUP BY source)
                LEFT JOIN (SELECT source, count(*) AS dropped FROM {_DROPPED} GROUP BY source)
                    USING (source)""",
        )


def find_leaks(database: Database) -> pa.Table:
    sample = [each for each in read_sample(database, "searched") if "train" in each["splits"]]
    leaked = leaked_by(database, [document["text"] for document in sample])
    rows = [
        document | {"fault": f"leaks {min(items)[0]}" if items else None}
        for document, items in zip(sample, leaked, strict=True)
    ]
    return pa.Table.from_pylist(rows, FAULTS)


_LEAKING_TEXTS = Summary(
    "leaking_texts", divides="contamination", query="SELECT DISTINCT text_hash FROM _contamination"
)


def published_checks(recipe: Recipe) -> Iterator[Check]:
    if not recipe.decontaminate:
        return
    yield _whole(
        name="leaks_gone",
        description="No document that was found to hold a benchmark item is in the train files.",
        wording=Wording(
            unit="document part",
            found="Text that was found to hold a benchmark item is still in train, in {some}",
            passed="No document that was found to hold a benchmark item is in train",
        ),
        needs_store=True,
        summaries=(_LEAKING_TEXTS,),
        divides="provenance",
        query="""
            SELECT shard, idx, source, file, line, CASE
                WHEN text_hash IN (FROM _leaking_texts) THEN 'leaks a benchmark'
            END AS fault FROM _spans WHERE split = 'train'""",
    )
    yield _whole(
        name="no_leak_left",
        description="In a sample of the training documents, a second search in plain Python finds "
        "no benchmark item.",
        wording=Wording(
            unit="training document",
            found="A second search finds a benchmark item in {some} sampled",
            passed="A second search finds no benchmark item in a sample of {examined:training "
            "document}",
        ),
        needs_store=True,
        evidence=find_leaks,
        summaries=published_sample("searched"),
        query="FROM evidence",
    )
