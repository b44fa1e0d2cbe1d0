"""Each asset's columns, as Dagster's UI lists them."""

import dagster as dg
import numpy as np
import pyarrow as pa

from pretok_assets.engine.stage import Graph
from pretok_assets.recipe import Recipe


def column_schema(recipe: Recipe, graph: Graph, asset: str) -> dg.TableSchema:
    declared = {each.name: each for each in (graph.root, *graph)}
    meanings = {name: text for each in declared.values() for name, text in each.meanings.items()}
    fields = declared.get(asset, graph.last).columns(recipe, np.uint32)
    return dg.TableSchema(
        [dg.TableColumn(f.name, _spell(f.type), meanings.get(f.name)) for f in fields]
    )


def _spell(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"list<{_spell(kind.value_type)}>"
    if kind == pa.uint32():  # a token id, whose real width depends on the vocabulary
        return "token id"
    return "struct" if pa.types.is_struct(kind) else str(kind).removeprefix("fixed_size_")
