"""Choose the validation texts from their hashes, so that the tokenizer cannot affect the choice.

A set is the texts with the lowest draws, sampled or not, up to a tenth of its source. Ten times the
set's size is therefore all that the choice needs to see of any part of a source: those are its
candidates. A text that the continued dataset had in the set comes first, with a draw of 0, and one
that it had in train or test is passed over.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from pretok_assets.engine import keys
from pretok_assets.engine.relations import load_batches, plain_connection, register_rows, stream
from pretok_assets.engine.stage import Inputs, Stage, Unit
from pretok_assets.mix.drops import HISTORY_STAGE, history_runs, load_history
from pretok_assets.mix.ranges import in_groups
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import validation_sides
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, UnitWriter, read_table, tables_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.runs import Run
from pretok_assets.store.tables import ORIGIN

TextTable = tuple[str, Table]
"""A table of text hashes or of candidates, after the name of its source."""
CANDIDATES = pa.schema([ORIGIN[-1], ("draw", pa.uint64())])
HELD_OUT = pa.schema([ORIGIN[0], ORIGIN[-1], ("side", pa.string()), ("is_whole", pa.bool_())])
_DRAWS = pa.schema([ORIGIN[0], *CANDIDATES])
_SETS = pa.schema({"source": "string", "side": "string", "is_whole": "bool"})
_RANKED = """
    CREATE TEMP TABLE ranked AS
    SELECT *, row_number() OVER (PARTITION BY source ORDER BY draw, text_hash) - 1 AS rank,
           count(*) OVER (PARTITION BY source) AS texts
    FROM (SELECT source, text_hash, min(draw) AS draw FROM draws GROUP BY ALL)
    JOIN sets USING (source)"""
_CANDIDATES = "FROM ranked WHERE source = ? AND (is_whole OR rank // 10 < ?) ORDER BY rank"
_TAKEN = """
    SELECT DISTINCT text_hash FROM batches
    WHERE split IN ('train', 'test') AND text_hash IN (SELECT text_hash FROM ranked)"""
_HOLD_OUT = """
    CREATE TEMP TABLE held_out AS SELECT source, text_hash, side, is_whole FROM ranked
    WHERE is_whole OR rank // 10 < $1 AND (draw = 0 OR text_hash NOT IN (FROM taken))
    QUALIFY is_whole OR row_number() OVER (PARTITION BY source ORDER BY rank)
        <= if(draw = 0, $1, least($1, texts // 10))
    ORDER BY source, rank"""


def reading_history(stage: Stage, earlier: Sequence[Stage]) -> Stage:
    """Complete a stage that chooses the validation texts."""
    names = [*stage.inputs, *(each.name for each in earlier if each.name == HISTORY_STAGE)]
    return replace(stage, inputs=dict.fromkeys(names, "all shards"))


@dataclass(frozen=True)
class Validation:
    sets: tuple[tuple[str, str, bool], ...]
    """For each validation set: its source, its side, and whether it takes the whole source."""
    documents: int
    seed: int

    @classmethod
    def of(cls, recipe: Recipe) -> "Validation":
        whole = {source.name for source in recipe.sources if source.role == "validation"}
        sets = tuple((name, side, name in whole) for name, side in validation_sides(recipe).items())
        return cls(sets, recipe.split.validation_documents, recipe.split.seed or 0)

    def plan_candidates(self, inputs: Inputs) -> Iterator[Unit]:
        for texts in in_groups(self._tables_in(inputs), lambda each: each[1], inputs):
            yield Unit(0, self, texts, make=Validation.write_candidates)

    def plan_choice(self, stage: str, inputs: Inputs) -> Iterator[Unit]:
        """The choice is a table `held_out` for each source."""
        tables = tables_of(inputs.manifests[stage], "candidates")
        if candidates := inputs.scratch.paged((table.side, table) for table in tables):
            yield Unit(0, self, (candidates, history_runs(inputs)), make=Validation.write_choice)

    def _tables_in(self, inputs: Inputs) -> Iterator[TextTable]:
        validated = {source for source, *_ in self.sets}
        for manifest in inputs.manifests["sampled_subset"] if validated else ():
            if (source := manifest.source) in validated:
                yield from ((source, table) for table in tables_of([manifest], "text_hashes"))
        pinned = tables_of(inputs.manifests.get(HISTORY_STAGE, ()), "candidates")
        yield from ((table.side, table) for table in pinned if table.side in validated)

    def write_candidates(self, texts: Paged[TextTable], writer: UnitWriter) -> None:
        with plain_connection() as connection:
            self._rank(connection, writer.store, texts)
            for source in sorted({source for source, _ in texts}):
                candidates = stream(connection, _CANDIDATES, source, self.documents)
                writer.table("candidates", candidates, side=source)

    def write_choice(self, inputs: tuple[Paged[TextTable], Paged[Run]], writer: UnitWriter) -> None:
        candidates, history = inputs
        with plain_connection() as connection:
            self._rank(connection, writer.store, candidates)
            load_history(connection, "taken", writer.store, history, _TAKEN)
            connection.execute(_HOLD_OUT, [self.documents])
            for source, *_ in self.sets:
                own = stream(connection, "FROM held_out WHERE source = ?", source)
                writer.table("held_out", own, side=source)

    def _rank(
        self, connection: duckdb.DuckDBPyConnection, store: Store, texts: Iterable[TextTable]
    ) -> None:
        def drawn() -> Iterator[pa.RecordBatch]:
            for source, table in texts:
                for batch in read_table(store, table).to_batches():
                    if table.kind != "candidates":
                        draws = keys.draw_for_validation(batch, self.seed)
                        batch = batch.append_column("draw", pa.array(draws))
                    yield batch.append_column("source", pa.repeat(source, len(batch)))

        load_batches(connection, "draws", _DRAWS, drawn())
        register_rows(connection, "sets", _SETS, self.sets)
        connection.execute(_RANKED)
        connection.execute("DROP TABLE draws")
