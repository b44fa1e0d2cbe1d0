"""Read exports with the trainers' own code, set up from the lines that pretok printed.

This runs in the readers' environment, and imports nothing of pretok:
`python readers.py READER RESULT.json FOLDER...` saves what READER found in each folder.
"""

import json
import shlex
import sys
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path


def configuration(folder):
    return json.loads((folder / "pretok-export.json").read_text())["configuration"]


def megatron(folder):
    """Read an export, using each flag as Megatron-LM's `pretrain_gpt.py` does."""
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list
    from megatron.core.tokenizers import MegatronTokenizer
    from torch import distributed

    words = shlex.split(configuration(folder).replace("\\\n", ""), comments=True)
    flags = dict(pairwise(words))
    lists = json.loads(Path(flags["--per-split-data-args-path"]).read_text())
    assert Path(flags["--tokenizer-model"]).is_dir()
    blends = [get_blend_from_list(lists[split]) for split in ("train", "valid", "test")]
    null = {"library": "null"}
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=8,
        blend_per_split=blends,
        path_to_cache=flags.get("--data-cache-path"),
        object_storage_cache_path=flags.get("--object-storage-cache-path"),
        mmap_bin_files="--no-mmap-bin-files" not in words,
        tokenizer=MegatronTokenizer.from_pretrained(metadata_path=null, vocab_size=70001),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    if config.path_to_cache:  # Megatron writes the cache on rank 0
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    opened = partial(GPTDataset.build_low_level_dataset, config=config)
    found = {  # a slice is a view, valid only while its file object is alive
        split: [ids.tolist() for file in map(opened, prefixes) for ids in file[:]]
        for split, (prefixes, _) in zip(("train", "test"), blends[:2], strict=True)
    }
    builder = BlendedMegatronDatasetBuilder(GPTDataset, [1000, 10, 0], lambda: True, config)
    train, *_ = builder.build()
    return found | {"samples": [train[n]["tokens"].tolist() for n in range(1000)]}


def nanotron(folder):
    import yaml
    from datatrove.utils.dataset import DatatroveFolderDataset

    settings = yaml.safe_load(configuration(folder))
    dataset = settings["data_stages"][0]["data"]["dataset"]
    found = {}
    for split, path in (("train", dataset["dataset_folder"]), ("test", str(folder / "test"))):
        rows = DatatroveFolderDataset(
            path,
            seq_len=settings["tokens"]["sequence_length"],
            token_size=dataset["token_size_in_bytes"],
            return_positions=True,
        )
        found[split] = [{k: v.tolist() for k, v in rows[n].items()} for n in range(len(rows))]
    return found


def olmo(folder):
    import numpy as np
    from olmo_core.data.utils import iter_document_indices

    names, found = {}, {}
    exec(configuration(folder), names)
    for split in ("train", "test"):
        names[split].work_dir = tempfile.mkdtemp(dir=folder.parent)
        dataset = names[split].build()
        dataset.prepare()
        known = {"eos_token_id": dataset.eos_token_id, "dtype": dataset.dtype}
        found[split] = {
            way: [
                np.fromfile(path, dataset.dtype)[start:end].tolist()
                for path in dataset.paths
                for start, end in iter_document_indices(path, use_array_if_local=scan, **known)
            ]
            for way, scan in (("by_eos", True), ("by_table", False))
        }
        found[split]["first"] = dataset[0]["input_ids"].tolist()
        names[split].dtype = None
        found[split]["assumes_the_dtype"] = names[split].get_dtype() == dataset.dtype
    return found


def megatron_phases(folder):
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import get_blend_from_list

    words = shlex.split(configuration(folder).replace("\\\n", ""), comments=True)
    blends = [json.loads(Path(word).read_text()) for word in words if word.endswith(".json")]
    files = [list(map(IndexedDataset, get_blend_from_list(each["train"])[0])) for each in blends]
    return [[int(id_) for file in own for ids in file[:] for id_ in ids] for own in files]


def nanotron_phases(folder):
    import yaml
    from datatrove.utils.dataset import DatatroveFolderDataset

    stages = yaml.safe_load(configuration(folder))["data_stages"]
    phases = [DatatroveFolderDataset(s["data"]["dataset"]["dataset_folder"], 7) for s in stages]
    return [[i for n in range(len(rows)) for i in rows[n]["input_ids"].tolist()] for rows in phases]


def olmo_phases(folder):
    import numpy as np

    names, found = {}, []
    exec(configuration(folder), names)
    for config in (names["train_1_main"], names["train_2_anneal"]):
        config.work_dir = tempfile.mkdtemp(dir=folder.parent)
        dataset = config.build()
        dataset.prepare()
        found.append(
            [i for path in dataset.paths for i in np.fromfile(path, dataset.dtype).tolist()]
        )
    return found


def datasets(folder):
    names = {}
    exec(configuration(folder), names)
    return {split: list(rows) for split, rows in names["dataset"].items()}


def streaming(folder):
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False
    loaded = datasets.load_dataset(str(folder), streaming=True)
    return {split: list(rows) for split, rows in loaded.items()}


if __name__ == "__main__":
    reader, result, *folders = sys.argv[1:]
    Path(result).write_text(json.dumps([globals()[reader](Path(folder)) for folder in folders]))
