"""Give batches to tiny transformers models: `python attending.py DATASET` prints what differs.

Each document alone, with no padding and no neighbours, is the reference.
"""

import json
import sys
from itertools import product

import torch
from transformers import AutoConfig, AutoModelForCausalLM, DataCollatorWithFlattening

from pretok_assets import Loader, model_inputs

SIZES = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 30}
MORE_SIZES = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
FAMILIES = {"gpt2": {}, "llama": MORE_SIZES, "qwen3": MORE_SIZES, "gemma3_text": MORE_SIZES}
FLASH = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "position_ids")


def compare(model, inputs, spans):
    """The largest change in a logit, and the change in the mean loss."""
    together, change, nats, targets = model(**inputs), 0, 0, 0
    for row, ids, logits in zip(spans, inputs["input_ids"], together.logits, strict=True):
        for own in (slice(start, start + length) for start, length in row):
            alone = model(ids[None, own]).logits[0]
            change = max(change, (alone - logits[own]).abs().max().item())
            nats += torch.nn.functional.cross_entropy(alone[:-1], ids[own][1:], reduction="sum")
            targets += len(alone) - 1
    return change, abs(together.loss - nats / targets).item()


def flash_arguments(inputs, spans):
    """pretok's, and those that transformers' own collator makes for the same sequences."""
    width, lengths = inputs["input_ids"].shape[1], []
    for row in spans:
        lengths += [length for _, length in row] + [width - sum(row[-1])]
    collate = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    theirs = collate([{"input_ids": [1] * length} for length in lengths if length])
    tensors = ([torch.as_tensor(each[name]) for name in FLASH] for each in (inputs, theirs))
    return [[[str(t.dtype), t.flatten().tolist()] for t in own] for own in tensors]


@torch.no_grad()
def main(dataset, spans):
    loader = Loader(dataset, len(spans))
    inputs = model_inputs(batch := loader[0], loader)
    found = {"flash": flash_arguments(inputs, spans), "changes": {}}
    for (family, sizes), attention in product(FAMILIES.items(), ("eager", "sdpa")):
        config = AutoConfig.for_model(family, **SIZES, **sizes, initializer_range=0.2)
        model = AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
        found["changes"][f"{family}, {attention}"] = compare(model, inputs, spans)
    plain = {"input_ids": inputs["input_ids"], "labels": inputs["input_ids"]}
    found["without"] = compare(model, plain, spans)

    masked = batch | {"labels": batch["input_ids"].copy()}
    masked["labels"][:, 1::2] = -100
    found["labels"] = [each["labels"].tolist() for each in (inputs, model_inputs(masked, loader))]
    no_rows = {name: rows[:0] for name, rows in batch.items()}
    found["loss of no rows"] = model(**model_inputs(no_rows, loader)).loss.item()
    return found


if __name__ == "__main__":
    torch.manual_seed(0)
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
