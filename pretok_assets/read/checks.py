"""Check that reading the sources kept the right documents, and skipped few."""

import heapq
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pretok_assets.checking.database import Database
from pretok_assets.checking.notes import measured_before
from pretok_assets.checking.summaries import SAMPLED
from pretok_assets.engine.check import SURPRISE_LIMIT, Check, Summary
from pretok_assets.engine.wording import REPORT_A_BUG, Wording
from pretok_assets.recipe.model import Recipe, codes_of
from pretok_assets.sources.faults import NAMES_SHOWN
from pretok_assets.sources.fields import named_fields
from pretok_assets.sources.shaping import SAMPLE_RECORDS
from pretok_assets.steps.again import agrees, run_again
from pretok_assets.steps.calling import decode
from pretok_assets.store.manifests import read_table

_DUPLICATES_COUNTED_AMONG = 2_000_000
_BY_CHANCE_WITH_DEDUP = (
    "With `dedup`, all copies of a text are kept or dropped together, so many duplicates can cause "
    "this. If the amount matters, adjust `sample.fraction` or the source's `repeat`."
)
_RUN = pa.schema(
    {"source": "string", "step": "string", "file": "string", "line": "int64", "agrees": "bool"}
)
_SOME_TEXTS = Summary(
    "some_texts",
    divides="text_hashes",
    query=f"""
        SELECT text_hash, count(*) AS copies FROM _text_hashes
        WHERE is_sampled AND hash(text_hash) % (
            SELECT 1 + sum(amount)::BIGINT // {_DUPLICATES_COUNTED_AMONG} FROM _ledger
            WHERE item = 'sampled' AND quantity = 'documents') = 0
        GROUP BY text_hash""",
)


def checks(recipe: Recipe) -> Iterator[Check]:
    limits = recipe.checks
    rates = [
        1.0 if source.role == "validation" else recipe.sample.fraction * source.fixed_repeat
        for source in recipe.sources
    ]
    yield Check(
        name="kept_share",
        description="Each source keeps the share of its documents that `sample.fraction` and "
        "`repeat` ask for, give or take chance.",
        wording=Wording(
            unit="measurement",
            scale="chance",
            found="{source}, shard {shard}: sampling kept {kept} of {offered:document} "
            "({kept_share:%}) where {expected:%} was asked for, {limit}",
            passed="Each source kept exactly the share of its documents that the recipe asks for",
            advice=_BY_CHANCE_WITH_DEDUP if recipe.sample.dedup else REPORT_A_BUG,
        ),
        # The test assumes one draw per document, which does not hold with `dedup`.
        blocking=not recipe.sample.dedup,
        at_most=SURPRISE_LIMIT,
        values={"sources": [source.name for source in recipe.sources], "rates": rates},
        query=f"""
            SELECT shard, source, offered, kept, kept / offered AS kept_share, expected,
                   surprise(offered, kept / offered, expected) AS figure
            FROM (
                SELECT shard, source, least(rate, 1) AS expected,
                       {SAMPLED} AS kept,
                       sum(amount) FILTER (item IN ('sampled', 'not_sampled')) AS offered
                FROM _ledger JOIN (SELECT unnest($sources) AS source, unnest($rates) AS rate)
                USING (source) WHERE quantity = 'documents'
                GROUP BY ALL HAVING offered > 0)""",
    )
    skipped_share, allowance = limits.skipped_limit
    yield Check(
        name="skipped_records",
        description="Bad records are a small share of each source in each shard "
        "(`checks.max_skipped_share`).",
        wording=Wording(
            unit="measurement",
            scale="share",
            found="{source}, shard {shard}: the build skipped {skipped} of {read:record} as bad "
            "({figure:%}), {limit}",
            passed="No record was skipped as bad",
            advice='Run `pretok sql RECIPE "FROM skipped"` to see each record and its reason. '
            "Then mend the files, or raise `checks.max_skipped_share`.",
            excuse=f"It is let through because, unless `checks.max_skipped_share` is set, a source "
            f"may have {allowance} bad records in each shard, whatever their share.",
        ),
        at_most=skipped_share,
        query=f"""
            SELECT shard, source, coalesce(bad, 0) AS skipped, read, first_skipped,
                   skipped / greatest(read, 1) AS figure,
                   skipped BETWEEN 1 AND {allowance} AS excused
            FROM (
                SELECT shard, source, sum(amount) AS read FROM _ledger
                WHERE item = 'read' GROUP BY ALL)
            LEFT JOIN (
                SELECT shard, source, count(*) AS bad,
                       first(file || ', line ' || line || ': ' || reason) AS first_skipped
                FROM _skipped GROUP BY ALL) USING (shard, source)""",
    )
    yield from _field_checks(recipe)
    yield from _file_checks(recipe)
    yield from _step_checks(recipe)
    if not recipe.sample.dedup:
        yield Check(
            name="duplicate_share",
            description="Few documents are exact duplicates (`checks.max_duplicate_share`). "
            "Beyond two million documents, the share is estimated from a sample of the texts.",
            wording=Wording(
                unit="corpus",
                scale="share",
                found="Of the {documents:document} examined, {figure:%} repeat the exact text of "
                "an earlier one, {limit}",
                passed="There is no exact duplicate among the documents examined",
                advice="Set `sample.dedup: true` to keep one copy of each text, or raise "
                "`checks.max_duplicate_share`.",
                note=measured_before(recipe),
            ),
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
            description="Each field that a source's `where`, `steps`, `template`, `chat` or "
            "`repeat` names is in at least one of its records.",
            wording=Wording(
                unit="field",
                found='{source}: no record has the field "{field}" (they have: {fields})',
                passed="Each field that the recipe names is in some record",
                advice="Correct the field's name in the source's settings.",
            ),
            scope="all",
            values={"named": named},
            query=f"""
                SELECT source, field,
                    coalesce(array_to_string(list_sort(found[:{NAMES_SHOWN}]), ', '), 'none')
                        AS fields,
                    CASE WHEN NOT list_contains(coalesce(found, []), field)
                        THEN 'is in no record' END AS fault
                FROM (SELECT unnest($named, recursive := true)) LEFT JOIN (
                    SELECT source, list(name ORDER BY files DESC, name) AS found FROM (
                        SELECT source, item[2:] AS name, sum(amount) AS files FROM _ledger
                        WHERE quantity = 'fields' GROUP BY ALL)
                    GROUP BY source) USING (source)""",
        )


def _file_checks(recipe: Recipe) -> Iterator[Check]:
    if all(source.on_bad_file == "fail" for source in recipe.sources):
        return
    files = """(
        SELECT source, sum(amount) FILTER (item = 'listed') AS files,
               coalesce(sum(amount) FILTER (item = 'bad'), 0) AS skipped
        FROM _ledger WHERE quantity = 'files' GROUP BY source)"""
    yield Check(
        name="some_file_read",
        description="Under `on_bad_file: skip`, each source still has at least one good file.",
        wording=Wording(
            unit="source",
            found="{source}: every file was skipped as bad",
            passed="Each source has at least one file that could be read",
            advice='Run `pretok sql RECIPE "FROM skipped_files"` to see why. A wrong `format` or '
            "`encoding` makes every file look bad.",
        ),
        scope="all",
        query=f"""
            SELECT source, CASE WHEN skipped = files THEN 'all its files are bad, such as this: '
                || (SELECT min(problem) FROM _skipped_files s WHERE s.source = f.source)
            END AS fault FROM {files} f""",
    )
    yield Check(
        name="skipped_files",
        description="No file was skipped as bad under `on_bad_file: skip`.",
        wording=Wording(
            unit="source",
            found="{source}: the build skipped {skipped} of {files:file} as bad",
            passed="No file was skipped as bad",
            advice='Run `pretok sql RECIPE "FROM skipped_files"` to see each file and its '
            "problem. Then mend it, or name it in `exclude`.",
        ),
        blocking=False,
        scope="all",
        worst_first="skipped / files DESC, source",
        query=f"SELECT *, CASE WHEN skipped > 0 THEN 'has bad files' END AS fault FROM {files}",
    )


def _step_checks(recipe: Recipe) -> Iterator[Check]:
    if any(source.reads_every_field for source in recipe.sources):
        yield Check(
            name="steps_repeatable",
            description="Each `map` step, run again on a sample in a new process, gives the "
            "results that were kept.",
            wording=Wording(
                unit="step",
                found="{source}: the step {step:code} gave another result for {differing} of "
                "{records:record} when it was run again",
                passed="A second run on a sample gave the same results for {all}",
                advice="A step's result must follow from the record, `with` and `files` alone, so "
                "it cannot use chance, the time or Python's `hash`. If a file or a library that it "
                "uses has changed, add that file to `files` or a version to the step's own file.",
            ),
            scope="all",
            needs_store=True,
            evidence=_run_steps_again,
            query="""
                SELECT source, step, count(*) AS records, count(*) FILTER (NOT agrees) AS differing,
                       'gave another result for ' || min(file || ', line ' || line)
                           FILTER (NOT agrees) AS fault
                FROM evidence GROUP BY source, step""",
        )


def _run_steps_again(database: Database) -> pa.Table:
    recipe, rows = database.context.recipe, []
    for source in recipe.sources:
        for name, code in codes_of(recipe, source).items():
            if calls := _sampled_calls(database, f"{source.name}/{name}"):
                again = run_again(name, code, [call["records"] for call in calls])
                for call, fresh in zip(calls, again, strict=True):
                    same = map(_is_same, decode(call["results"]), fresh)
                    compared = zip(call["files"], call["lines"], same, strict=True)
                    rows += [(source.name, name, *each) for each in compared]
    return pa.Table.from_pylist([dict(zip(_RUN.names, row, strict=True)) for row in rows], _RUN)


def _is_same(kept: Any, fresh: Any) -> bool:
    """Two exceptions are the same result, whatever they say."""
    return type(kept) is type(fresh) is str or agrees(kept, fresh)


def _sampled_calls(database: Database, step: str) -> list[dict[str, Any]]:
    tables = (table for _, table in database.selection.tables("step_samples") if table.side == step)
    calls: list[dict[str, Any]] = []
    for table in heapq.nsmallest(SAMPLE_RECORDS, tables, lambda table: table.file.checksum):
        if sum(len(call["lines"]) for call in calls) < SAMPLE_RECORDS:
            calls += read_table(database.context.store, table).to_pylist()
    return calls
