"""Wire the loader into frameworks as habit suggests: `python wirings.py DATASET OLDER` saves,
for each way, the first `idx` of each step in each loop, or else the error.

The dataset must have 25 steps of 4 rows, and its older build more. With two processes, only the
ways in `ON_TWO` are run.
"""

import json
import os
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainingArguments, default_data_collator

from pretok_assets import Loader, PretokError

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def opened(*, is_older=False, **options):
    return Loader(sys.argv[1 + is_older], 4, **{"rank": RANK, "world_size": RANKS} | options)


def resumed(step, **options):
    loader = opened(**options)
    loader.load_state_dict(opened().state_dict(step=step))
    return loader


def steps_of(batches, loops=1):
    return [[int(batch["idx"].flatten()[0]) // 4 for batch in batches] for _ in range(loops)]


def with_sampler(loader, kind=DataLoader, **options):
    steps = range(loader.start_step, len(loader))
    return kind(loader, **{"batch_size": None, "sampler": steps} | options)


class Module(lightning.LightningModule):
    def __init__(self, make_batches):
        super().__init__()
        self.weight, self.loops = torch.nn.Parameter(torch.ones(1)), {}
        self.make_batches = make_batches

    def train_dataloader(self):
        return self.make_batches()

    def training_step(self, batch):
        self.loops.setdefault(self.current_epoch, []).extend(*steps_of([batch]))
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(make_batches, checkpoint=None, **limits):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=RANKS, **quiet, **limits)
    trainer.fit(module := Module(make_batches), ckpt_path=checkpoint)
    trainer.save_checkpoint("lightning.ckpt")
    return list(module.loops.values())


def lightning_resumed(step, **options):
    fit(partial(opened, **options), max_steps=step)
    return fit(opened, "lightning.ckpt", max_steps=75)


def prepared(batches):
    return steps_of(Accelerator(cpu=True).prepare(batches))


def trainer_with_a_collator():
    args = TrainingArguments("out", use_cpu=True, report_to="none", remove_unused_columns=False)
    Trainer(torch.nn.Linear(1, 1), args, default_data_collator, opened()).train()


def torchdata_resumed(make_batches, step, loops=1):
    batches = make_batches(0)
    list(islice(batches, step))
    state, batches = batches.state_dict(), make_batches(step)
    batches.load_state_dict(state)
    return steps_of(batches, loops)


def torchdata_after_a_loop(more_steps, **options):
    first, second = (StatefulDataLoader(opened(), None, **options) for _ in range(2))
    steps_of(first)
    if more_steps:
        list(islice(first, more_steps))
    second.load_state_dict(first.state_dict())
    return steps_of(second)


def stateful(workers, step, is_rebuilt=False):
    loader = opened(is_older=is_rebuilt and not step)
    return StatefulDataLoader(loader, batch_size=None, num_workers=workers)


def state_behind(**options):
    loader = opened()
    next(iter(with_sampler(loader, **options)))
    return loader.state_dict()


def state_loaded_after_the_workers_started():
    batches = DataLoader(loader := opened(), None, num_workers=1, persistent_workers=True)
    steps_of(batches)
    loader.load_state_dict(loader.state_dict(step=22))
    return steps_of(batches)


def own_workers():
    loader = resumed(3, num_workers=2)
    assert isinstance(next(iter(loader))["idx"], torch.Tensor)
    loader.load_state_dict(loader.state_dict())
    return steps_of(loader, 2)


def two_loops_seeded_alike():
    loader = resumed(22)
    options = ({"num_workers": 2, "generator": torch.Generator().manual_seed(0)} for _ in range(2))
    return [steps_of(with_sampler(loader, **own)) for own in options]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(opened())


SPAWNED = {"num_workers": 1, "multiprocessing_context": "spawn"}
ON_ONE = {
    "own workers": own_workers,
    "sampler, resumed": lambda: steps_of(with_sampler(resumed(22), num_workers=4)),
    "sampler, resumed, two loops": two_loops_seeded_alike,
    "no sampler, two loops": lambda: steps_of(DataLoader(opened(), None, num_workers=2), 2),
    "no sampler, resumed": lambda: steps_of(DataLoader(resumed(22), None)),
    "shuffled": lambda: steps_of(DataLoader(opened(), None, shuffle=True, num_workers=2)),
    "batched": lambda: steps_of(DataLoader(opened(), 2)),
    "state, no workers": state_behind,
    "state, forked": partial(state_behind, num_workers=1),
    "state, spawned": partial(state_behind, **SPAWNED),
    "state loaded late": state_loaded_after_the_workers_started,
    "iterable, workers": lambda: steps_of(DataLoader(Stream(), None, num_workers=2)),
    "iterable, accelerate": lambda: prepared(DataLoader(Stream(), 1)),
    "accelerate, resumed": lambda: prepared(with_sampler(resumed(22))),
    "accelerate, the loader": lambda: prepared(resumed(22)),
    "trainer": trainer_with_a_collator,
    "lightning, resumed": partial(lightning_resumed, 22),
    "lightning, resumed at an end": partial(lightning_resumed, 25),
    "lightning, rebuilt": partial(lightning_resumed, 10, is_older=True),
    "torchdata, rebuilt": partial(torchdata_resumed, partial(stateful, 0, is_rebuilt=True), 10),
    "torchdata, workers, rebuilt": partial(
        torchdata_resumed, partial(stateful, 2, is_rebuilt=True), 1
    ),
    "torchdata, between loops": partial(torchdata_after_a_loop, 0),
    "torchdata, second loop": partial(
        torchdata_after_a_loop, 1, num_workers=2, persistent_workers=True
    ),
    "torchdata": partial(torchdata_resumed, partial(stateful, 0), 22, 3),
    "torchdata, workers": partial(torchdata_resumed, partial(stateful, 3), 22, 3),
    "torchdata, start_step": lambda: torchdata_resumed(
        lambda step: StatefulDataLoader(opened(start_step=step), None), 10
    ),
    "torchdata, start_step and sampler": lambda: torchdata_resumed(
        lambda step: with_sampler(opened(start_step=step), StatefulDataLoader), 10
    ),
}
ON_TWO = {
    "no rank": lambda: steps_of(Loader(sys.argv[1], 4)),
    "accelerate": lambda: prepared(with_sampler(opened())),
    "accelerate, batch of 1": lambda: prepared(with_sampler(opened(), batch_size=1)),
    "lightning": lambda: fit(lambda: with_sampler(opened()), max_epochs=1),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    found = {}
    for name, way in (ON_ONE if RANKS == 1 else ON_TWO).items():
        try:
            found[name] = way()
        except PretokError as error:
            found[name] = str(error)
    Path(f"rank-{RANK}.json").write_text(json.dumps(found))
    time.sleep(1)  # Gloo's threads abort Python if they free a tensor while it is exiting
