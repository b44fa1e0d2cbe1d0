"""Find the documents that are nearly the same as one that is kept, in any source or split.

Whether a document is kept depends on which earlier ones were kept, but only within its component.
The passes choose the validation texts, sign each block, link the documents that share a band, label
the components, decide on ranges of components, and list each block's near-duplicates.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pretok_assets.curate.near_duplicates import components, deciding, minhash, pairing
from pretok_assets.curate.near_duplicates.checks.pairs import (
    checks,
    decision_checks,
    published_checks,
)
from pretok_assets.curate.near_duplicates.components import SignedBlock
from pretok_assets.curate.near_duplicates.deciding import Deciding
from pretok_assets.engine import keys
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.mix.drops import DROP_LIST, history_runs
from pretok_assets.mix.ranges import in_groups, in_ranges
from pretok_assets.mix.validation import CANDIDATES, HELD_OUT, Validation, reading_history
from pretok_assets.recipe.model import Recipe, seed_of_test
from pretok_assets.store.manifests import Table, runs_of, tables_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run
from pretok_assets.store.tables import ORIGIN_SQL, RESERVE
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class Settings:
    validation: Validation
    deciding: Deciding


def _is_wanted(recipe: Recipe) -> bool:
    return recipe.sample.near_dedup is not None


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> Settings:
    names, share = keys.by_precedence(recipe), recipe.split.document_fraction
    seed = seed_of_test(recipe) if share else 0
    return Settings(
        Validation.of(recipe), Deciding(recipe.sample.near_dedup or 1, names, share, seed)
    )


def _plan_candidates(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    return settings.validation.plan_candidates(inputs)


def _plan_choice(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    return settings.validation.plan_choice(STAGE.name, inputs)


def _plan_signing(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    rows = minhash.rows_per_band(settings.deciding.threshold)
    chosen = {table.side: table for table in _tables("held_out", inputs)}
    for manifest in inputs.manifests["sampled_subset"]:
        for block in (run for run in manifest.runs if run.records):
            only = chosen.get(manifest.source) if block.side == RESERVE else None
            if only or block.side != RESERVE:
                yield Unit(0, rows, (block, only), block.data.size)


def _plan_bands(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for blocks in _signed_blocks(inputs):
        yield Unit(0, None, blocks, make=components.write_bands)


def _plan_links(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for values in in_ranges(_runs("bands", inputs), inputs, fewest=1, most=4):
        yield Unit(0, None, values, make=components.write_links)


def _plan_labels(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    if links := inputs.scratch.paged(_tables("links", inputs)):
        documents = sum(block.records for block in runs_of(inputs.manifests["sampled_subset"]))
        yield Unit(0, documents, links, make=components.write_labels)


def _plan_texts(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for labels in _runs("labels", inputs):
        for blocks in _signed_blocks(inputs):
            yield Unit(0, labels, blocks, make=deciding.write_texts)


def _plan_deciding(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    held_out, history = tuple(_tables("held_out", inputs)), history_runs(inputs)
    for some in in_ranges(_runs("linked", inputs), inputs, fewest=2**-9):
        yield Unit(0, settings.deciding, (some, held_out, history), make=Deciding.write)


def _plan_lists(settings: Settings, inputs: Inputs) -> Iterator[Unit]:
    for dropped in in_ranges(_runs("dropped", inputs), inputs):
        yield Unit(0, None, dropped, make=deciding.write_lists)


def _signed_blocks(inputs: Inputs) -> Iterator[Paged[SignedBlock]]:
    def numbered() -> Iterator[SignedBlock]:
        signed, first = {table.side: table for table in _tables("signatures", inputs)}, 0
        for block in runs_of(inputs.manifests["sampled_subset"]):
            if block.data.checksum in signed:
                yield SignedBlock(block, signed[block.data.checksum], first)
            first += block.records

    return in_groups(numbered(), lambda block: block.signatures, inputs)


def _tables(kind: str, inputs: Inputs) -> Iterator[Table]:
    return tables_of(inputs.manifests[STAGE.name], kind)


def _runs(side: str, inputs: Inputs) -> Iterator[Run]:
    return runs_of(inputs.manifests[STAGE.name], side)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return pairing.NEAR_DUPLICATES


_KEPT_SQL = ", ".join(f"kept_{name}" for name in ORIGIN_SQL.split(", "))
STAGE = Stage(
    name="near_duplicates",
    description="The documents to drop as near-duplicates, each with the kept document that it "
    "resembles. All of them are in shard 0.",
    version=7,
    inputs={"sampled_subset": "all shards"},
    is_wanted=_is_wanted,
    completed=reading_history,
    settings=_settings,
    plan=_plan_candidates,
    later_plans=(
        _plan_choice,
        _plan_signing,
        _plan_bands,
        _plan_links,
        _plan_labels,
        _plan_texts,
        _plan_deciding,
        _plan_lists,
    ),
    make=components.write_signatures,
    checks=checks,
    later_checks={"mixed": decision_checks, "train_test_split": published_checks},
    drops=deciding.REASON,
    columns=_columns,
    meanings={
        "block": "The checksum of the block of `sampled_subset` that holds the text.",
        "position": "The text's position in that block.",
        "similarity": "The exact Jaccard similarity of its word 5-grams to the kept document's.",
    },
    tables={
        "candidates": CANDIDATES,
        "held_out": HELD_OUT,
        "signatures": components.SIGNATURES,
        "links": components.LINKS,
        "near_duplicates": pairing.NEAR_DUPLICATES,
        "drop_list": DROP_LIST,
    },
    views={
        "near_duplicates": f"SELECT {ORIGIN_SQL}, {_KEPT_SQL}, similarity FROM _near_duplicates"
    },
)
