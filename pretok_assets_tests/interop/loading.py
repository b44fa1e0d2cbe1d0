"""Read a dataset in a trainer's environment: `python loading.py WAY DATASET` prints its steps."""

import json
import sys

from pretok_assets import Loader, PretokError


def plain(dataset):
    return list(Loader(dataset, 6, rank=1, world_size=2))


def behind_a_data_loader(dataset, method):
    """Three steps, a checkpoint, and the rest from a new loader."""
    from torch.utils.data import DataLoader

    options = {"batch_size": None, "num_workers": 4, "multiprocessing_context": method}
    first, second = (Loader(dataset, 6, rank=1, world_size=2) for _ in range(2))
    batches = [batch for _, batch in zip(range(3), DataLoader(first, **options), strict=False)]
    second.load_state_dict(first.state_dict(step=len(batches)))
    try:
        next(iter(DataLoader(second, **options | {"num_workers": 1})))
    except PretokError:
        rest = DataLoader(second, sampler=range(second.start_step, len(second)), **options)
        return [*batches, *rest]
    sys.exit("A DataLoader with no sampler went back to step 0.")


if __name__ == "__main__":
    way, dataset = sys.argv[1:]
    batches = plain(dataset) if way == "plain" else behind_a_data_loader(dataset, way)
    print(json.dumps([batch["input_ids"].tolist() for batch in batches]))
