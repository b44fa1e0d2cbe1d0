"""Read exports with the trainers' own code, set up from the lines that pretok printed.

This runs in the readers' environment, and imports nothing of pretok:
`python readers.py READER RESULT.json FOLDER...` saves what READER found in each folder.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path


def configuration(folder):
    return json.loads((folder / "pretok-export.json").read_text())["configuration"]


def megatron_flags(lines):
    """Expand the lines in a real shell. A flag without a value is followed by the next flag."""
    sizes = {"SEQ_LENGTH": "8", "GLOBAL_BATCH_SIZE": "4"}
    lines = re.sub(r"(?m)^#.*\n", "", lines).strip()
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {lines}"], env=sizes, text=True)
    return dict(pairwise([*words.splitlines(), ""]))


def megatron_datasets(flags, train_samples):
    """Build the datasets, using each flag as Megatron-LM's `pretrain_gpt.py` does."""
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list
    from megatron.core.tokenizers import MegatronTokenizer
    from torch import distributed

    lists = json.loads(Path(flags["--per-split-data-args-path"]).read_text())
    assert Path(flags["--tokenizer-model"]).is_dir()
    null = {"library": "null"}
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=8,
        blend_per_split=[get_blend_from_list(lists[key]) for key in ("train", "valid", "test")],
        full_validation="--full-validation" in flags,
        path_to_cache=flags["--data-cache-path"],
        object_storage_cache_path=flags.get("--object-storage-cache-path"),
        mmap_bin_files="--no-mmap-bin-files" not in flags,
        tokenizer=MegatronTokenizer.from_pretrained(metadata_path=null, vocab_size=70001),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    if not distributed.is_initialized():  # Megatron writes the cache on rank 0
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    sizes = [train_samples, None if config.full_validation else 0, 10]
    return config, BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()


def samples(dataset, count):
    return [dataset[n]["tokens"].tolist() for n in range(count)]


def megatron(folder):
    from megatron.core.datasets.gpt_dataset import GPTDataset

    config, (train, *_) = megatron_datasets(megatron_flags(configuration(folder)), 1000)
    opened = partial(GPTDataset.build_low_level_dataset, config=config)
    found = {  # a slice is a view, valid only while its file object is alive
        split: [ids.tolist() for file in map(opened, prefixes) for ids in file[:]]
        for split, (prefixes, _) in zip(("train", "test"), config.blend_per_split[:2], strict=True)
    }
    return found | {"samples": samples(train, 1000)}


def megatron_run(folder):
    """Each phase's samples. They are counted as Megatron-LM's `training.py` counts them."""
    _, *phases = map(megatron_flags, re.split(r"(?m)^# train/.*\n", configuration(folder)))
    found = []
    for number, flags in enumerate(phases):
        transitions = map(int, flags["--phase-transition-iterations"].split(","))
        size = int(flags["--global-batch-size"])
        edges = [0, *(size * each for each in transitions), int(flags["--train-samples"])]
        count = edges[number + 1] - edges[number]
        _, (train, valid, test) = megatron_datasets(flags, count)
        found.append([samples(train, count), samples(valid, len(valid)), samples(test, 10)])
    return found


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


def olmo_masks(folder):
    """The ids and the labels that OLMo-core's own trainer would make of each packed instance."""
    from olmo_core.data.utils import get_labels

    names = {}
    exec(configuration(folder), names)
    names["train"].work_dir = tempfile.mkdtemp(dir=folder.parent)
    dataset = names["train"].build()
    dataset.prepare()
    batches = (
        {k: dataset[n][k][None] for k in ("input_ids", "label_mask")} for n in range(len(dataset))
    )
    return [[b["input_ids"][0].tolist(), get_labels(b)[0].tolist()] for b in batches]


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
