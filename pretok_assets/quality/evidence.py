"""Encode samples of the source text afresh, on the reference engine, for two checks to compare.

The reference is slow, and needs some 170 times a document's size in memory. So each check has a
fixed budget for the whole build, and passes over large documents. If the sampled rows hold no
others, the smallest is taken, so that a corpus of books is not left unexamined.
"""

from itertools import groupby
from typing import Any

import pyarrow as pa

from pretok_assets.quality.database import Database
from pretok_assets.stages.context import Context
from pretok_assets.store import dataset
from pretok_assets.store.runs import Run, read_range
from pretok_assets.store.tables import TEXTS, documents_schema

BUDGET_BYTES = 1_000_000
MAX_DOCUMENT_BYTES = 100_000
_MAX_DOCUMENTS = 400
_MAX_ROWS = 24

_COMPARED = [("stored", pa.list_(pa.int64())), ("fresh", pa.list_(pa.int64()))]
_WHERE = [("shard", pa.int64()), ("source", pa.string()), ("line", pa.int64())]


def encode_documents_again(context: Context, database: Database) -> pa.Table:
    share = database.scope.share
    sample = database.rows(
        """
        SELECT * FROM (
            SELECT shard, source, file, line, id, text_hash, key, bytes, block, position
            FROM _documents WHERE bytes <= least($budget, $largest) ORDER BY hash(key) LIMIT $most)
        QUALIFY sum(bytes) OVER (ORDER BY hash(key)) <= $budget ORDER BY block, position""",
        {
            "budget": BUDGET_BYTES * share,
            "largest": MAX_DOCUMENT_BYTES,
            "most": max(4, int(_MAX_DOCUMENTS * share)),
        },
    )
    texts, runs = _SourceTexts(context, database), _runs_by_block(database)
    schema = documents_schema(context.vocabulary.dtype)
    for document in sample:
        key = document["key"]
        stored = [
            batch["tokens"][number].values.to_numpy()
            for batch in read_range(context.store, runs[document["block"]], schema, key, key + 1)
            for number, text_hash in enumerate(batch["text_hash"].to_pylist())
            if text_hash == document["text_hash"]
        ]
        document["stored"], document["fresh"] = next(iter(stored), None), texts.encode(document)
    origin = [("file", pa.string()), ("id", pa.string())]
    return pa.Table.from_pylist(sample, pa.schema([*_WHERE, *origin, *_COMPARED]))


def encode_rows_again(context: Context, database: Database) -> pa.Table:
    sample = database.rows(
        """
        WITH chosen AS (
            SELECT split, idx, path, position AS row FROM _facts WHERE malformed IS NULL
            ORDER BY hash(hash, idx) LIMIT $rows),
        sampled AS (
            SELECT * FROM _spans JOIN chosen USING (split, idx)
            QUALIFY row_number() OVER (PARTITION BY split, idx ORDER BY hash(text_hash), start)
                <= $spans),
        located AS (
            SELECT text_hash, first(bytes) AS bytes, first(block) AS block,
                   first(position) AS position
            FROM _documents SEMI JOIN sampled USING (text_hash) GROUP BY text_hash)
        SELECT * FROM sampled LEFT JOIN located USING (text_hash)
        WHERE coalesce(bytes, 0) <= greatest($largest, (SELECT min(bytes) FROM located))
        QUALIFY sum(coalesce(bytes, 0)) OVER (ORDER BY hash(text_hash, idx), split, start)
            <= $budget
        ORDER BY path, row, start""",
        {
            "rows": _MAX_ROWS,
            "spans": _MAX_DOCUMENTS // _MAX_ROWS,
            "largest": MAX_DOCUMENT_BYTES,
            "budget": BUDGET_BYTES,
        },
    )
    texts, folder = _SourceTexts(context, database), context.store.child(dataset.FOLDER)
    for (path, row), spans in groupby(sample, lambda span: (span["path"], span["row"])):
        (ids,) = dataset.read_rows(folder, path, range(row, row + 1), "input_ids")
        for span in spans:
            span["stored"] = ids[span["start"] :][: span["length"]]
            if span["block"]:
                span["fresh"] = texts.encode(span)[span["document_offset"] :][: span["length"]]
    place = [("split", pa.string()), ("idx", pa.int64())]
    return pa.Table.from_pylist(sample, pa.schema([*_WHERE, *place, *_COMPARED]))


class _SourceTexts:
    def __init__(self, context: Context, database: Database) -> None:
        self._context = context
        self._blocks = {run.data.checksum: run for run in database.scope.runs("sampled_subset")}

    def encode(self, document: dict[str, Any]) -> list[int]:
        """Framed here by the plainest means, so as to share no fault with the stage."""
        context, position = self._context, document["position"]
        block = self._blocks[document["block"]]
        (batch,) = read_range(context.store, block, TEXTS, position, position + 1)
        ids = context.reference().encode(batch["text"][0].as_py()).tolist()
        framed = [context.vocabulary.bos_id, *ids, context.vocabulary.eos_id]
        return [id_ for id_ in framed if id_ is not None]


def _runs_by_block(database: Database) -> dict[str, Run]:
    """A shard's blocks that have documents, and its tokenized runs, are in the same order."""
    blocks = [run.data.checksum for run in database.scope.runs("sampled_subset") if run.records]
    return dict(zip(blocks, database.scope.runs("tokenized"), strict=True))
