"""The usual way to get loss masks: CHATS TOKENIZER TEMPLATE OUT TOKEN... It does not pack."""

import json
import os
import sys
from pathlib import Path

chats, file, template, out, *tokens = sys.argv[1:]
os.environ |= {"HF_HOME": out, "HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}

from datasets import load_dataset  # noqa: E402
from transformers import PreTrainedTokenizerFast  # noqa: E402

tokenizer = PreTrainedTokenizerFast(tokenizer_file=file, chat_template=Path(template).read_text())
tokenizer.add_tokens(tokens, special_tokens=True)


def encode(record: dict) -> dict:
    encoded = tokenizer.apply_chat_template(
        record["messages"],
        tools=json.loads(record["tools"]) or None,
        return_dict=True,
        return_assistant_tokens_mask=True,
    )
    return {name: encoded[name] for name in ("input_ids", "assistant_masks")}


records = load_dataset("json", data_dir=chats, split="train", num_proc=2)
print(len(records.map(encode, num_proc=2, remove_columns=records.column_names)))
