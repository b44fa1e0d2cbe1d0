"""The columns of the published files. Padding is found from a row's length, never from its ids."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources
from pretok_assets.store.tokens import Ids, Ints

IGNORED_LABEL = -100
_TYPES = {
    "attention_mask": pa.int8(),
    "labels": pa.int32(),
    "position_ids": pa.int32(),
    "segment_ids": pa.int32(),
}


def extra_columns(recipe: Recipe) -> list[str]:
    wanted = {*recipe.output.columns, *(["attention_mask"] if recipe.pack.pads else [])}
    wanted |= {"labels"} if masked_sources(recipe) else set()
    return [name for name in _TYPES if name in wanted]


def dataset_schema(recipe: Recipe) -> pa.Schema:
    return schema_with(extra_columns(recipe))


def schema_with(extras: Iterable[str]) -> pa.Schema:
    fields = [(name, pa.list_(_TYPES[name])) for name in extras]
    return pa.schema([("input_ids", pa.list_(pa.int32())), ("idx", pa.int64()), *fields])


def derive(
    name: str, rows: Ids, filled: Ints, starts: tuple[Ints, Ints], masked: Ids | None
) -> NDArray[np.integer]:
    """Compute an extra column for a matrix of rows. `starts` has each span's row and offset."""
    positions = np.arange(rows.shape[1], dtype=np.int32)
    real = positions < filled.astype(np.int32)[:, None]
    if name == "attention_mask":
        return real.view(np.int8)
    if name == "labels":
        return np.where(real if masked is None else real & ~masked, rows, np.int32(IGNORED_LABEL))
    marks = np.zeros(rows.shape, np.int32)
    if name == "segment_ids":
        marks[starts] = 1
        return np.multiply(np.cumsum(marks, axis=1, dtype=np.int32), real)
    marks[starts] = starts[1]
    return np.multiply(positions - np.maximum.accumulate(marks, axis=1), real)
