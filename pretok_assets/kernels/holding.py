"""Choose the validation texts from their hashes, so that the tokenizer cannot affect the choice."""

from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from pretok_assets.engine.stage import Inputs
from pretok_assets.kernels import keys
from pretok_assets.kernels.relations import register_rows, register_stream
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.sides import validation_sides
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import Table, read_table, tables_of
from pretok_assets.store.paged import Paged
from pretok_assets.store.tables import ORIGIN

TextTables = Paged[tuple[str, Table]]
"""Tables of text hashes, each with its source."""
_DRAWS = pa.schema([ORIGIN[0], ORIGIN[-1], ("text_draw", pa.uint64())])
_SETS = pa.schema({"source": "string", "side": "string", "is_whole": "bool"})
_HOLD_OUT = """
    CREATE TEMP TABLE held_out AS
    SELECT source, text_hash, side, is_whole
    FROM (SELECT DISTINCT * FROM texts) JOIN sets USING (source)
    QUALIFY is_whole OR row_number() OVER (PARTITION BY source ORDER BY text_draw, text_hash)
        <= least($documents, count(*) OVER (PARTITION BY source) // 10)"""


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

    def tables_in(self, inputs: Inputs) -> TextTables:
        validated = {source for source, *_ in self.sets}
        return inputs.scratch.paged(
            (source, table)
            for manifest in (inputs.manifests["sampled_subset"] if validated else ())
            for table in tables_of([manifest], "text_hashes")
            if (source := manifest.source) in validated
        )

    def draws(self, documents: pa.RecordBatch) -> keys.Words:
        return keys.draw(self.seed, "validation", *keys.text_words(documents))

    def choose(
        self, connection: duckdb.DuckDBPyConnection, store: Store, texts: TextTables
    ) -> None:
        """Create the table `held_out`."""

        def drawn() -> Iterator[pa.RecordBatch]:
            for source, table in texts:
                for batch in read_table(store, table).to_batches():
                    columns = [pa.repeat(source, len(batch)), batch["text_hash"], self.draws(batch)]
                    yield pa.record_batch(columns, _DRAWS)

        register_stream(connection, "texts", _DRAWS, drawn(), store, (table for _, table in texts))
        register_rows(connection, "sets", _SETS, self.sets)
        connection.execute(_HOLD_OUT, {"documents": self.documents})
