"""Assign each document to a validation set, the test split or the phases, or record why not.

The passes are: find the candidates for validation, choose among them, gather the documents by key,
sort them into lineups, and allot the lineups to the sides. Only the second and the last are single
tasks, and they read no table of documents. A `repeat` expression adds four passes before the last,
and a list of texts adds one after the gathering.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import pyarrow as pa

from pretok_assets.engine import keys
from pretok_assets.engine.stage import Inputs, Made, Stage, Unit
from pretok_assets.mix.allotting import CUT_PARTS, PASS, Allotting
from pretok_assets.mix.checks import published_checks
from pretok_assets.mix.copying import COPIES, COPY_COUNTS, NO_COPY, Copying
from pretok_assets.mix.drops import BY_TEXT
from pretok_assets.mix.gathering import TO_MATCH, Gathering, TokenizedBlock
from pretok_assets.mix.lineups import LINED_UP, NOT_MIXED, PARTS, label_of, lineups_of, stretches_of
from pretok_assets.mix.quotas import quotas_of
from pretok_assets.mix.ranges import KeyRange, in_groups, in_ranges
from pretok_assets.mix.scores import SCORES, SUMMARY
from pretok_assets.mix.sorting import TO_SCORE, Sorting
from pretok_assets.mix.validation import CANDIDATES, HELD_OUT, Validation, reading_history
from pretok_assets.recipe.model import Recipe, masked_sources, seed_of_test
from pretok_assets.recipe.repeat import repeat_of
from pretok_assets.recipe.sides import sides_of
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import Table, runs_of, tables_of
from pretok_assets.store.runs import Run
from pretok_assets.store.tables import DROPPED, HISTORY, ORIGIN_SQL, RESERVE
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Settings:
    gathering: Gathering
    sorting: Sorting
    copyings: tuple[Copying, ...]
    allotting: Allotting


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    is_continued = recipe.continue_from is not None
    # Rates below 1 were already applied in `sampled_subset`.
    rates = {each.name: max(keys.rate(recipe.sample, each), 1) for each in recipe.sources}
    max_epochs = {source.name: source.max_epochs for source in recipe.sources}
    passes = math.ceil(max((max_epochs if recipe.mix else rates).values()))
    curves = {s.name: repeat_of(s.repeat) for s in recipe.sources if isinstance(s.repeat, str)}
    masked = tuple(masked_sources(recipe))
    return Settings(
        Gathering(
            recipe.split.document_fraction,
            seed_of_test(recipe),
            masked,
            longest=recipe.pack.length if masked else 0,
            seen_whole=(*masked, *(source.name for source in recipe.sources if source.has_fim)),
        ),
        Sorting(
            dedup=recipe.sample.dedup,
            sources=keys.by_precedence(recipe),
            longest=recipe.pack.length if recipe.pack.mode == "truncate" else None,
            truncates=bool(recipe.mix or is_continued),
            scored=tuple(curves),
            passes=passes if is_continued else 0,
        ),
        tuple(Copying(name, repeat, recipe.seed) for name, repeat in curves.items()),
        Allotting(quotas_of(recipe), max_epochs, rates, Validation.of(recipe), recipe.pack, masked),
    )


def _plan_candidates(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    return settings.allotting.validation.plan_candidates(inputs)


def _plan_choice(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    return settings.allotting.validation.plan_choice(STAGE.name, inputs)


def _plan_gathering(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    drop_lists, fields = defaultdict(list), defaultdict(list)
    for manifests in inputs.manifests.values():
        for table in tables_of(manifests, "drop_list"):
            drop_lists[table.side].append(table)
    for table in tables_of(inputs.manifests["sampled_subset"], "fields"):
        fields[table.side].append(table)
    sampled = runs_of(inputs.manifests["sampled_subset"])
    reserves = {run.data.checksum for run in sampled if run.side == RESERVE}
    blocks = (
        TokenizedBlock(
            manifest.runs[0].data.checksum,
            table,
            drop_lists.get(table.side, []),
            fields.get(table.side, []),
            table.side in reserves,
        )
        for manifest in inputs.manifests["tokenized"]
        for table in tables_of([manifest], "documents")
    )
    gathering = _with_choice(settings, inputs)
    for some in in_groups(blocks, lambda block: block.documents, inputs):
        yield Unit(0, gathering, some, make=Gathering.write)


def _plan_matching(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    if (gathering := _with_choice(settings, inputs)).matches:
        documents = runs_of(inputs.manifests[STAGE.name], TO_MATCH)
        for texts in in_ranges(chain(documents, _listed_texts(inputs)), inputs):
            yield Unit(0, gathering, texts, make=Gathering.write_matched)


def _with_choice(settings: Settings, inputs: Inputs) -> Gathering:
    held_out = tuple(tables_of(inputs.manifests[STAGE.name], "held_out"))
    return replace(settings.gathering, held_out=held_out, matches=any(_listed_texts(inputs)))


def _listed_texts(inputs: Inputs) -> Iterator[Run]:
    for name in inputs.manifests.keys() - {"sampled_subset", "tokenized", STAGE.name}:
        yield from (run for run in runs_of(inputs.manifests[name]) if run.side in BY_TEXT)


def _plan_sorting(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for documents in _in_ranges("", inputs):
        yield Unit(0, settings.sorting, documents, make=Sorting.write)


def _plan_summaries(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for copying in (each for each in settings.copyings if each.repeat.percentiles):
        for documents in _in_ranges(label_of(copying.source, TO_SCORE), inputs):
            yield Unit(0, copying, documents, make=Copying.write_summary)


def _plan_percentiles(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for copying in settings.copyings:
        if summaries := inputs.scratch.paged(
            _tables_about(copying.source, "score_summary", inputs)
        ):
            yield Unit(0, copying, summaries, make=Copying.join_summaries)


def _plan_copying(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    scored = {table.side: [table] for table in tables_of(inputs.manifests[STAGE.name], "scores")}
    for copying in settings.copyings:
        summary = list(_tables_about(copying.source, "percentiles", inputs))
        for documents in _in_ranges(label_of(copying.source, TO_SCORE), inputs):
            own = scored.get(copying.label_of(documents), [])
            yield Unit(0, copying, (documents, own, summary), make=Copying.write_copies)


def _plan_sorting_copies(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    sorting = replace(settings.sorting, dedup=False, scored=())
    for copies in _in_ranges(COPIES, inputs) if settings.copyings else ():
        yield Unit(0, sorting, copies, make=Sorting.write)


def _plan_allotting(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    made, sets = inputs.manifests[STAGE.name], settings.allotting.validation.sets
    chosen = {
        name: sum(t.rows for t in _tables_about(name, "held_out", inputs)) for name, *_ in sets
    }
    lineups = inputs.scratch.paged(lineups_of(made))
    yield Unit(0, settings.allotting, (lineups, chosen), make=Allotting.write)


def _tables_about(source: str, kind: str, inputs: Inputs) -> Iterator[Table]:
    return (each for each in tables_of(inputs.manifests[STAGE.name], kind) if each.side == source)


def _in_ranges(label: str, inputs: Inputs) -> Iterator[KeyRange]:
    return in_ranges(runs_of(inputs.manifests[STAGE.name], label), inputs)


def _parts(made: Made) -> Iterator[pa.RecordBatch]:
    for stretch in stretches_of(sides_of(made.recipe), list(made.manifests(STAGE.name))):
        yield from stretch.parts(made.store, 0, stretch.tokens)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return PARTS


def _with_drop_lists(stage: Stage, earlier: Sequence[Stage]) -> Stage:
    """Read each stage that writes drop lists, and count its reason."""
    reasons = {each.name: each.drops for each in earlier if each.drops}
    ledger = (
        LedgerItem("tokenized", "receives"),
        LedgerItem("not_sampled", "drops", "not sampled"),
        LedgerItem("too_long", "drops", "masked conversations longer than a row"),
        LedgerItem("duplicate", "drops", "exact duplicates"),
        LedgerItem("held_out", "drops", "copies of a validation text"),
        *reasons.values(),
        NO_COPY,
        LedgerItem("truncated", "drops", "truncated"),
        LedgerItem("seen", "drops", "seen in the earlier run"),
        LedgerItem("repeated", "adds", "added as repeats"),
        LedgerItem(NOT_MIXED, "drops", "not needed by the mix"),
        LedgerItem("mixed", "passes"),
        *(LedgerItem(name, "aside") for name in ("available", "one_copy", LINED_UP, PASS)),
    )
    stage = replace(stage, inputs=dict.fromkeys([*stage.inputs, *reasons], "all shards"))
    return replace(reading_history(stage, earlier), ledger=ledger)


_PART_SQL = '"offset" AS document_offset, length'
STAGE = Stage(
    name="mixed",
    description="Which parts of which documents go to each phase and split. It stores only these "
    "decisions, all in shard 0, and no tokens.",
    version=9,
    inputs={"sampled_subset": "all shards", "tokenized": "all shards"},
    completed=_with_drop_lists,
    settings=_settings,
    plan=_plan_candidates,
    later_plans=(
        _plan_choice,
        _plan_gathering,
        _plan_matching,
        _plan_sorting,
        _plan_summaries,
        _plan_percentiles,
        _plan_copying,
        _plan_sorting_copies,
        _plan_allotting,
    ),
    make=Validation.write_candidates,
    later_checks={"train_test_split": published_checks},
    columns=_columns,
    records=_parts,
    meanings={
        "run": "The checksum of the run of `tokenized` that holds the document.",
        "number": "The document's number in that run.",
        "length": "The number of tokens in the part.",
        "copy": "How many copies of the document come before this one.",
        "offset": "Where the part starts in its document.",
        "start": "How many tokens of its source come before it in its side.",
    },
    tables={
        "candidates": CANDIDATES,
        "held_out": HELD_OUT,
        "dropped": DROPPED,
        "cut_parts": CUT_PARTS,
        "validation_texts": HISTORY,
        "scores": SCORES,
        "score_summary": SUMMARY,
        "percentiles": SUMMARY,
        "copy_counts": COPY_COUNTS,
    },
    views={
        "mixed": f"""
            SELECT side, {ORIGIN_SQL}, copy, {_PART_SQL} FROM _mixed WHERE side <> '{NOT_MIXED}'""",
        "left_out": f"""
            SELECT reason, {ORIGIN_SQL}, 0::BIGINT AS copy, {_PART_SQL} FROM _dropped UNION ALL
            SELECT side, {ORIGIN_SQL}, copy, {_PART_SQL} FROM _mixed WHERE side = '{NOT_MIXED}'""",
        # DuckDB takes the texts for a small table, and would hold them all for a plain join.
        "dropped": f"""
            WITH whole AS (FROM _dropped WHERE "offset" = 0)
            SELECT {ORIGIN_SQL}, reason, evidence, text FROM (
                FROM _sampled_subset WHERE coalesce(
                    (source, file, ordinal) IN (SELECT (source, file, ordinal) FROM whole), false))
            JOIN (SELECT source, file, ordinal, reason, evidence FROM whole)
                USING (source, file, ordinal)
            UNION ALL FROM _filtered""",
    },
)
