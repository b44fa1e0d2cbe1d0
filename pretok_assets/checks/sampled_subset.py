"""Did reading keep what it should, and lose little?"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pretok_assets.checks.rereading import choose_files, find_excluded, read_sources_again
from pretok_assets.engine.check import SURPRISE_LIMIT, Check, Summary
from pretok_assets.engine.database import Database
from pretok_assets.recipe.model import Recipe
from pretok_assets.recipe.source import as_read
from pretok_assets.sources import Corpus
from pretok_assets.sources.faults import NAMES_SHOWN
from pretok_assets.sources.fields import named_fields
from pretok_assets.sources.formats.text import SEPARATOR_ADVICE

_DUPLICATES_COUNTED_AMONG = 2_000_000
RATES = "(SELECT unnest($sources) AS source, unnest($rates) AS rate)"
_SOME_TEXTS = Summary(
    "some_texts",
    divides="text_hashes",
    query=f"""
        SELECT text_hash, count(*) AS copies FROM _text_hashes
        WHERE hash(text_hash) % (
            SELECT 1 + sum(amount)::BIGINT // {_DUPLICATES_COUNTED_AMONG} FROM _ledger
            WHERE item = 'sampled' AND quantity = 'documents') = 0
        GROUP BY text_hash""",
)


def rates_of(recipe: Recipe) -> dict[str, Any]:
    """The values for `RATES`."""
    rates = [
        1.0 if source.role == "validation" else recipe.sample.fraction * source.repeat
        for source in recipe.sources
    ]
    return {"sources": [source.name for source in recipe.sources], "rates": rates}


def _count_files(database: Database, fractions: dict[str, float]) -> pa.Table:
    corpus = database.selection.corpus or Corpus("", (), ())
    read = Counter(file.source for file in corpus.files())
    return pa.Table.from_pylist(
        [
            {"source": s, "fraction": f, "read": read[s], "unread": corpus.unchosen.get(s, 0)}
            for s, f in fractions.items()
        ]
    )


def checks(recipe: Recipe) -> Iterator[Check]:
    limits = recipe.checks
    yield Check(
        name="kept_share",
        description="The share of documents kept agrees with `fraction` and `repeat`. The figure "
        "is how unlikely it is, in powers of ten.",
        # With `dedup`, all copies of a text are kept or dropped together, so chance is larger.
        blocking=not recipe.sample.dedup,
        at_most=SURPRISE_LIMIT,
        values=rates_of(recipe),
        query=f"""
            SELECT shard, source, offered, kept / offered AS kept_share, expected,
                   surprise(offered, kept / offered, expected) AS figure
            FROM (
                SELECT shard, source, least(rate, 1) AS expected,
                       sum(if(item = 'sampled', amount, 0)) AS kept, sum(amount) AS offered
                FROM _ledger JOIN {RATES} USING (source)
                WHERE quantity = 'documents' AND item IN ('sampled', 'not_sampled')
                GROUP BY ALL)""",
    )
    skipped_share, allowance = limits.skipped_limit
    yield Check(
        name="skipped_records",
        description="Bad records are a small share of each source in each shard "
        "(`checks.max_skipped_share`). The view `skipped` lists them.",
        at_most=skipped_share,
        query=f"""
            SELECT shard, source, skipped, read, first_skipped,
                   if(skipped > {allowance}, skipped / read, 0) AS figure
            FROM (
                SELECT shard, source, sum(amount) AS read FROM _ledger
                WHERE item = 'read' GROUP BY ALL)
            LEFT JOIN (
                SELECT shard, source, count(*) AS skipped,
                       first(file || ', line ' || line || ': ' || reason) AS first_skipped
                FROM _skipped GROUP BY ALL) USING (shard, source)""",
    )
    yield Check(
        name="matches_source_files",
        description="The first documents of a file of each source are what plain Python reads "
        "there, with all of the source's settings.",
        scope="all",
        values={"sources": list(map(as_read, recipe.sources))},
        choose=choose_files,
        evidence=read_sources_again,
        query="FROM evidence",
    )
    yield from _field_checks(recipe)
    yield from _file_checks(recipe)
    if any(source.file_fraction < 1 for source in recipe.sources):
        yield Check(
            name="files_chosen",
            description="Each source's files that are read are `file_fraction` of all, rounded up.",
            scope="all",
            values={"fractions": {source.name: source.file_fraction for source in recipe.sources}},
            evidence=_count_files,
            query="""
                SELECT *, CASE WHEN read <> ceil(fraction * (read + unread) * (1 - 1e-12))
                    THEN 'is not that share' END AS fault FROM evidence""",
        )
    yield Check(
        name="separator_set",
        description="No text file holds a marker such as `<|endoftext|>` between documents.",
        blocking=False,
        scope="all",
        tells_faults=True,
        values={"advice": SEPARATOR_ADVICE},
        query="""
            SELECT source, format($advice, source, marker, marker) AS fault FROM (
                SELECT source, arg_max(item, amount) FILTER (quantity = 'markers') AS marker
                FROM _ledger GROUP BY source)""",
    )
    if not recipe.sample.dedup:
        yield Check(
            name="duplicate_share",
            description="Few documents are exact duplicates (`checks.max_duplicate_share`). "
            "Beyond two million documents it is estimated from a sample of the texts.",
            blocking=False,
            scope="all",
            at_most=limits.max_duplicate_share,
            summaries=(_SOME_TEXTS,),
            query="""
                SELECT sum(copies)::BIGINT AS documents,
                       count(DISTINCT text_hash) AS distinct_texts,
                       1 - distinct_texts / documents AS figure
                FROM _some_texts HAVING documents > 0""",
        )


def _field_checks(recipe: Recipe) -> Iterator[Check]:
    named = [{"source": s.name, "field": f} for s in recipe.sources for f in named_fields(s)]
    if named:
        yield Check(
            name="fields_found",
            description="Some record of a source has each field that its `where`, `template` or "
            "`chat` names.",
            scope="all",
            tells_faults=True,
            values={"named": named},
            query=f"""
                SELECT source, field, CASE WHEN NOT list_contains(coalesce(found, []), field)
                    THEN format('{{}}: no record has the field "{{}}" (they have: {{}})',
                        source, field,
                        coalesce(array_to_string(list_sort(found[:{NAMES_SHOWN}]), ', '), 'none'))
                END AS fault
                FROM (SELECT unnest($named, recursive := true)) LEFT JOIN (
                    SELECT source, list(name ORDER BY files DESC, name) AS found FROM (
                        SELECT source, item[2:] AS name, sum(amount) AS files FROM _ledger
                        WHERE quantity = 'fields' GROUP BY ALL)
                    GROUP BY source) USING (source)""",
        )


def _file_checks(recipe: Recipe) -> Iterator[Check]:
    if patterns := {source.name: source.exclude for source in recipe.sources if source.exclude}:
        yield Check(
            name="none_excluded",
            description="No document comes from a file that `exclude` names.",
            values={"patterns": patterns},
            evidence=find_excluded,
            query="SELECT (SELECT min(shard) FROM _ledger) AS shard, * FROM evidence",
        )
    if all(source.on_bad_file == "fail" for source in recipe.sources):
        return
    files = """(
        SELECT source, sum(amount) FILTER (item = 'listed') AS files,
               coalesce(sum(amount) FILTER (item = 'bad'), 0) AS skipped
        FROM _ledger WHERE quantity = 'files' GROUP BY source)"""
    yield Check(
        name="some_file_read",
        description="`on_bad_file: skip` leaves each source a file.",
        scope="all",
        query=f"""
            SELECT source, CASE WHEN skipped = files THEN 'all its files are bad, such as this: '
                || (SELECT min(problem) FROM _skipped_files s WHERE s.source = f.source)
            END AS fault FROM {files} f""",
    )
    yield Check(
        name="skipped_files",
        description="No file was skipped as bad. The view `skipped_files` lists those that were.",
        blocking=False,
        scope="all",
        tells_faults=True,
        query=f"""
            SELECT source, CASE WHEN skipped > 0 THEN format(
                '{{}}: {{}} of its {{}} files were skipped. The view `skipped_files` says why.',
                source, skipped::BIGINT, files::BIGINT) END AS fault FROM {files}""",
    )
