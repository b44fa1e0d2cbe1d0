"""Write the published Parquet files and their provenance, straight into the dataset folder.

They go under a folder named for the build, to which no card points until the dataset is sealed.
Each file is then read back, so that its checks judge the bytes that a trainer will get.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pretok_assets.stages import keys
from pretok_assets.stages.columns import dataset_schema, derive, extra_columns
from pretok_assets.stages.context import Context, Unit
from pretok_assets.stages.documents import count_spans
from pretok_assets.stages.numbering import number_rows
from pretok_assets.stages.scan import scan
from pretok_assets.store import dataset
from pretok_assets.store.manifests import (
    Manifest,
    Output,
    Table,
    read_table,
    tables_of,
    total,
    write_table,
)
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import Run, cut, read_range
from pretok_assets.store.tables import PROVENANCE, SPAN, rows_schema
from pretok_assets.store.tokens import as_lists, flat_ids

_PROVENANCE_GROUP_SPANS = 2**14


@dataclass(frozen=True)
class _Bucket:
    run: Run
    described: Table
    first_idx: int

    def overlap(self, start: int, stop: int) -> tuple[int, int]:
        """The positions in this bucket of the rows with `start <= idx < stop`."""
        return max(start - self.first_idx, 0), min(stop - self.first_idx, self.run.records)


@dataclass(frozen=True)
class _Rows:
    """A range of one split's `idx`, and the shuffled buckets that hold it."""

    split: str
    start: int
    stop: int
    buckets: list[_Bucket]

    def part(self, start: int, stop: int) -> "_Rows":
        first, last = (
            bisect_right(self.buckets, idx, key=lambda bucket: bucket.first_idx) - 1
            for idx in (start, stop - 1)
        )
        return _Rows(self.split, start, stop, self.buckets[first : last + 1])


def build_name(context: Context, shuffled: list[Manifest]) -> str:
    """A hash of all that decides the bytes under `data/<build>`, and of nothing else."""
    recipe, vocabulary = context.recipe, context.vocabulary
    return fingerprint(
        [run.data.checksum for manifest in shuffled for run in manifest.runs],
        (recipe.split, recipe.output, recipe.shards, extra_columns(recipe)),
        (vocabulary.sha256, vocabulary.eos_id, vocabulary.bos_id, vocabulary.pad_id),
        (context.sizes.geometry, pa.__version__),
    )[:16]


def plan(context: Context, shuffled: list[Manifest]) -> list[Unit]:
    build, ledger, units = build_name(context, shuffled), total(shuffled), []
    counts = {side: ledger.items("rows", side=side)["shuffled"] for side in keys.SIDES}
    for split in number_rows(context.recipe, counts, ledger.items("documents")["shuffled"]):
        runs = [run for manifest in shuffled for run in manifest.runs if run.side == split.side]
        tables = [t for t in tables_of(shuffled, "shuffled_rows") if t.side == split.side]
        firsts = accumulate((run.records for run in runs[:-1]), initial=-split.skip)
        buckets = [_Bucket(*parts) for parts in zip(runs, tables, firsts, strict=True)]
        rows = _Rows(split.name, 0, split.edges[-1], buckets)
        for shard, group in groupby(split.files(context.recipe.shards), lambda file: file[0]):
            files = list(group)
            for _, number, start, stop in files:
                path = dataset.data_path(build, split.name, number)
                make = partial(_write_file, path, rows.part(start, stop))
                units.append(Unit(shard, fingerprint(path), make, weight=stop - start))
            path = dataset.provenance_path(build, split.name, shard)
            make = partial(_write_provenance, path, rows.part(files[0][2], files[-1][3]))
            units.append(Unit(shard, fingerprint(path), make))
    return units


def _write_file(path: str, rows: _Rows, context: Context, output: Output) -> None:
    recipe, vocabulary, name = context.recipe, context.vocabulary, f"{dataset.FOLDER}/{path}"
    per_group = max(1, context.sizes.geometry.row_group_tokens // recipe.pack.length)
    with (
        context.store.create(name, "sha256") as sink,
        pq.ParquetWriter(
            sink,
            dataset_schema(recipe),
            compression="zstd",
            use_dictionary=False,
            write_statistics=["idx"],
            write_page_index=True,
        ) as writer,
    ):
        for start in range(rows.start, rows.stop, per_group):
            group = rows.part(start, min(start + per_group, rows.stop))
            writer.write_batch(_row_group(group, context, output))
    output.add(Table("data", sink.stored, rows.stop - rows.start, rows.split, rows.start))
    with context.store.open(name) as file:
        facts = scan(file, rows.split, path, recipe, vocabulary.eos_id, vocabulary.bos_id)
        output.table("facts", facts, rows.split)


def _row_group(rows: _Rows, context: Context, output: Output) -> pa.RecordBatch:
    recipe, schema = context.recipe, rows_schema(context.vocabulary.dtype)
    batches = [
        batch
        for bucket in rows.buckets
        for batch in read_range(
            context.store, bucket.run, schema, *bucket.overlap(rows.start, rows.stop)
        )
    ]
    ids = np.concatenate([flat_ids(batch["tokens"])[0] for batch in batches], dtype=np.int32)
    matrix = ids.reshape(-1, recipe.pack.length)
    spans = pa.concat_arrays([batch["spans"] for batch in batches])
    count_spans(output, recipe, "written", rows.split, spans)

    row, flat = pc.list_parent_indices(spans).to_numpy(), spans.flatten()
    filled = np.bincount(row, flat.field("length")).astype(np.int64)
    starts, widths = (row, flat.field("start").to_numpy()), np.full(len(matrix), matrix.shape[1])
    extras = [derive(name, matrix, filled, starts) for name in extra_columns(recipe)]
    columns = [as_lists(ids, widths), np.arange(rows.start, rows.start + len(matrix))]
    columns += [as_lists(extra.ravel(), widths) for extra in extras]
    return pa.record_batch(columns, schema=dataset_schema(recipe))


def _write_provenance(path: str, rows: _Rows, context: Context, output: Output) -> None:
    name = f"{dataset.FOLDER}/{path}"
    if written := write_table(context.store, name, _provenance(rows, context), "sha256"):
        output.add(Table("provenance", *written, rows.split))


def _provenance(rows: _Rows, context: Context) -> Iterator[pa.RecordBatch]:
    """Small row groups, so that tracing one row reads little else."""
    for bucket in rows.buckets:
        start, stop = bucket.overlap(rows.start, rows.stop)
        described = read_table(context.store, bucket.described)[start:stop]
        hashes, spans = (described[name].combine_chunks() for name in ("hash", "spans"))
        counts = pc.list_value_length(spans).to_numpy().astype(np.int64)
        for i, j in pairwise(cut(counts, _PROVENANCE_GROUP_SPANS)):
            flat = spans[i:j].flatten()
            fields = [
                flat.field(field.name)
                if context.recipe.output.source_names or field.name not in ("file", "id")
                else pa.repeat("", len(flat))
                for field in SPAN
            ]
            shown = as_lists(pa.StructArray.from_arrays(fields, fields=list(SPAN)), counts[i:j])
            idx = bucket.first_idx + start + np.arange(i, j)
            columns = [pa.repeat(rows.split, j - i), idx, hashes[i:j], shown]
            yield pa.record_batch(columns, schema=PROVENANCE)
