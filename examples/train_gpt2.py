"""Train a tiny GPT-2 on the CPU. Stop it, and it goes on with any number of processes.

torchrun --nproc-per-node 2 examples/train_gpt2.py builds/demo/dataset run.pt --until 10
torchrun --nproc-per-node 1 examples/train_gpt2.py builds/demo/dataset run.pt --until 20
"""

import argparse
import json
import math
import os

import fsspec
import torch
import torch.distributed as dist
import torch.distributed.nn  # now, since a later import would hold on to the process group
from transformers import GPT2Config, GPT2LMHeadModel

from pretok_assets import Loader, model_inputs

parser = argparse.ArgumentParser()
parser.add_argument("dataset", help="a dataset folder or URL")
parser.add_argument("checkpoint", help="a file to resume from if it is there, and to save to")
parser.add_argument("--until", type=int, default=20, help="the step to stop before")
parser.add_argument("--batch-size", type=int, default=4, help="rows, on all processes together")
args = parser.parse_args()

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
options = {"rank": rank, "world_size": world_size, "transform": model_inputs}
checkpoint = torch.load(args.checkpoint) if os.path.exists(args.checkpoint) else {}
loader = Loader(args.dataset, args.batch_size, **options)
if checkpoint:
    loader.load_state_dict(checkpoint.pop("loader"))  # first, since it chooses the build
with fsspec.open(f"{args.dataset}/data/{loader.build}/manifest.json") as file:
    manifest = json.load(file)

torch.manual_seed(0)
sizes = {"vocab_size": manifest["tokenizer"]["vocab_size"], "n_positions": manifest["row_length"]}
no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}  # it would differ between ranks
gpt2 = GPT2LMHeadModel(GPT2Config(n_embd=64, n_layer=2, n_head=2, **sizes, **no_dropout))
model = torch.nn.parallel.DistributedDataParallel(gpt2)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
saved = {"model": gpt2, "optimizer": optimizer, "loader": loader}
for name, state in checkpoint.items():
    saved[name].load_state_dict(state)

for step, inputs in zip(range(loader.start_step, args.until), loader, strict=False):
    dist.all_reduce(targets := (inputs["labels"] >= 0).sum())  # the ranks have unequal numbers
    loss = model(**inputs | {"num_items_in_batch": targets / world_size}).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(total := loss.detach())
    if rank == 0:
        print(f"step {step}: loss {total / world_size:.5f}", flush=True)

if rank == 0:
    torch.save({name: part.state_dict() for name, part in saved.items()}, f"{args.checkpoint}.new")
    os.replace(f"{args.checkpoint}.new", args.checkpoint)

same_build = f"{args.dataset}@{loader.build}"  # a newer one may hold out what was trained on
token_bytes = torch.from_numpy(loader.token_bytes)
for split in sorted(manifest["splits"].keys() - {"train"}):
    nats_and_bytes = torch.zeros(2, dtype=torch.float64)
    for inputs in Loader(same_build, args.batch_size, split=split, **options):
        lengths = token_bytes[inputs["input_ids"]] * (inputs["labels"] >= 0)
        inputs["labels"][lengths == 0] = -100  # special tokens count on neither side
        with torch.no_grad():
            nats = gpt2(**inputs | {"num_items_in_batch": 1}).loss
        nats_and_bytes += torch.stack([nats, lengths.sum()])
    dist.all_reduce(nats_and_bytes)
    if rank == 0:
        print(f"{split}: bits per byte {nats_and_bytes[0] / nats_and_bytes[1] / math.log(2):.5f}")
model = None  # it holds the group, whose threads can abort Python if they outlive it
dist.destroy_process_group()
