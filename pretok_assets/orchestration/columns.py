"""Each asset's columns, as Dagster's UI lists them."""

import dagster as dg
import numpy as np
import pyarrow as pa

from pretok_assets.recipe import Recipe
from pretok_assets.stages.columns import dataset_schema
from pretok_assets.store import tables

_FILES = pa.schema({"source": "string", "file": "string", "bytes": "int64", "format": "string"})
_ID_WIDTH_VARIES = {"tokens": "list<token id>"}
_MEANINGS = {
    "source": "The source's name in the recipe.",
    "file": "The source file.",
    "bytes": "The file's size.",
    "format": "How the file is read.",
    "key": "Decides the record's position in this stage.",
    "line": "The document's line or row in its file.",
    "ordinal": "The document's number in its file.",
    "id": "The record's `id_field`, where it has one.",
    "text_hash": "A 128-bit hash of the text.",
    "place": "A hash of where the document is in the corpus.",
    "text": "The document.",
    "copy": "Which pass over a repeated source this is, from 0.",
    "eos_in_text": "Where the text itself encoded to EOS.",
    "tokens": "Token ids: 16 bits each where the vocabulary allows, else 32.",
    "packed_as": "The row's bucket and its number there.",
    "spans": "The documents in the row, and where each lies.",
    "input_ids": "The row's token ids.",
    "idx": "The row's place in its split, from 0.",
    "attention_mask": "1 for a token, 0 for padding.",
    "labels": "The ids, with -100 for padding.",
    "position_ids": "Restarts at 0 with each document.",
    "segment_ids": "Numbers the row's documents from 1. Padding is 0.",
}


def column_schema(recipe: Recipe, asset: str) -> dg.TableSchema:
    schema = {
        "raw_corpus": _FILES,
        "sampled_subset": tables.TEXTS,
        "tokenized": tables.documents_schema(np.uint32),
        "packed": tables.rows_schema(np.uint32),
        "shuffled_shards": tables.rows_schema(np.uint32),
    }.get(asset, dataset_schema(recipe))
    return dg.TableSchema([_column(field) for field in schema])


def _column(field: pa.Field) -> dg.TableColumn:
    kind = _ID_WIDTH_VARIES.get(field.name) or _spell(field.type)
    return dg.TableColumn(field.name, kind, _MEANINGS.get(field.name))


def _spell(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"list<{_spell(kind.value_type)}>"
    return "struct" if pa.types.is_struct(kind) else str(kind).removeprefix("fixed_size_")
