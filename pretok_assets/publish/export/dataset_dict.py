"""The folder that `DatasetDict.save_to_disk` writes, made without importing `datasets`."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.pack.columns import dataset_schema
from pretok_assets.publish.export.format import ExportFormat, Job, Tokens, Written, split_in
from pretok_assets.publish.export.rows import Rows, plan_rows
from pretok_assets.store.records import fingerprint


def _write(job: Job, part: Rows) -> Tokens:
    recipe, tokens = job.context.recipe, 0
    schema = dataset_schema(recipe)
    with job.target.create(f"{part.stem}.arrow") as sink, pa.ipc.new_stream(sink, schema) as stream:
        for batch in part.data.read(part.idx):
            stream.write_batch(batch.cast(schema))
            if recipe.pack.pads:
                tokens += pc.sum(batch["attention_mask"].flatten()).as_py()
            else:
                tokens += len(batch["input_ids"].flatten())
    return {part.folder: tokens}


def _listings(job: Job, written: Written) -> dict[str, object]:
    recipe = job.context.recipe
    listings: dict[str, object] = {}
    splits: dict[str, list[str]] = {}
    for folder, stems in written.items():
        splits.setdefault(split_in(folder), []).extend(stem.partition("/")[2] for stem in stems)
    for split, names in splits.items():
        # Omit `features`. Their format changes between versions, and every version can infer them.
        listings[f"{split}/dataset_info.json"] = {
            "dataset_name": recipe.name,
            "description": recipe.card.description or "",
            "license": recipe.card.license or "",
        }
        listings[f"{split}/state.json"] = {
            "_data_files": [{"filename": f"{name}.arrow"} for name in names],
            "_fingerprint": fingerprint(job.build, split)[:16],
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": split,
        }
    return listings | {"dataset_dict.json": {"splits": list(splits)}}


def _configuration(job: Job, written: Written) -> str:
    location = json.dumps(job.folder.url, ensure_ascii=False)
    return f"from datasets import load_from_disk\n\ndataset = load_from_disk({location})"


FORMAT = ExportFormat(
    plan=plan_rows,
    write=_write,
    suffixes=(".arrow",),
    configuration=_configuration,
    listings=_listings,
    mask_files=lambda stem: [],  # the column `labels` is the mask
)
