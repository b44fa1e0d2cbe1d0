"""Copy what the earlier dataset's provenance says of each text into runs that `mixed` can match.

That dataset's own history comes along, so a chain of any length needs only its last link.
Memory: DuckDB's, which spills to disk.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pretok_assets.engine.earlier import EarlierRows
from pretok_assets.engine.relations import plain_connection, stream
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.history.checks import published_checks
from pretok_assets.mix.drops import HISTORY_STAGE, SEEN_TEXTS, write_by_text
from pretok_assets.mix.validation import CANDIDATES
from pretok_assets.recipe.model import VALIDATION, ContinueFrom, Recipe
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.ranges import RowReader
from pretok_assets.tokenizer.resolve import Vocabulary

_OF_A_SPAN = {"text_hash": "text_hash", "source": "source", "length": "length"}
_OF_A_SPAN |= {"document_offset": "offset"}
_TOTALS = f"""
    SELECT source, sum(length) FILTER (split = 'train'), bool_or(starts_with(split, '{VALIDATION}'))
    FROM seen_texts GROUP BY 1 ORDER BY 1"""
_PINNED = f"""
    SELECT DISTINCT text_hash, 0 AS draw FROM seen_texts
    WHERE source = ? AND starts_with(split, '{VALIDATION}') ORDER BY 1"""


def _is_wanted(recipe: Recipe) -> bool:
    return recipe.continue_from is not None


def _settings(recipe: Recipe, vocabulary: Vocabulary) -> ContinueFrom | None:
    """Only Dagster's code version reads this. A unit is named by the build and the rows."""
    return recipe.continue_from


def _plan(settings: ContinueFrom, inputs: Inputs) -> Iterator[Unit]:
    assert inputs.earlier, "the context was made without the earlier dataset"
    for part in inputs.earlier.parts(4 * inputs.scratch.sizes.geometry.bucket_spans):
        yield Unit(0, None, part, len(part.rows))


def _make(settings: None, part: EarlierRows, writer: UnitWriter) -> None:
    with plain_connection() as connection:
        write_by_text(writer, connection, "seen_texts", _read(part))
        for source, tokens, is_validated in connection.execute(_TOTALS).fetchall():
            writer.count("tokens", "trained", tokens or 0, source)
            if is_validated:
                writer.table("candidates", stream(connection, _PINNED, source), side=source)


def _read(part: EarlierRows) -> Iterator[pa.RecordBatch]:
    assert part.folder, "the task was sent without its URL"
    if part.split is None:
        yield from RowReader(part.folder, [part.file]).read(part.rows)
        return
    columns = tuple(f"spans.list.element.{name}" for name in _OF_A_SPAN.values())
    for batch in RowReader(part.folder, [part.file], columns).read(part.rows):
        spans = batch["spans"].flatten()
        own = {name: spans.field(field) for name, field in _OF_A_SPAN.items()}
        yield pa.record_batch(own | {"split": pa.repeat(part.split, len(spans))})


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return SEEN_TEXTS


STAGE = Stage(
    name=HISTORY_STAGE,
    description="The stretches of text that the run in `continue_from` trained on or held out. "
    "All of them are in shard 0.",
    version=1,
    inputs={"raw_corpus": "all shards"},
    is_wanted=_is_wanted,
    settings=_settings,
    plan=_plan,
    make=_make,
    later_checks={"train_test_split": published_checks},
    columns=_columns,
    meanings={
        "split": "The split that held the stretch.",
        "document_offset": "Where the stretch starts in its document.",
        "length": "The number of tokens in the stretch.",
    },
    tables={"candidates": CANDIDATES},
    ledger=(LedgerItem("trained", "aside"),),
)
