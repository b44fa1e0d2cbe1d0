# Pico's pretokenized Dolma: 420B tokens, for 200,000 steps at a batch of 1,024 rows.
#
# Warning: pico-train divides rows among GPUs, and resumes, only when the dataset is named exactly
# pico-lm/pretokenized-dolma. Under any other name every GPU gets the same rows. Divide them:
#
#   from datasets import load_dataset
#   from datasets.distributed import split_dataset_by_node
#
#   rows = load_dataset("owner/name", split="train", streaming=True)
#   rows = split_dataset_by_node(rows, rank=rank, world_size=world_size)
#
# Ranks get whole files when the number of files divides by the world size, as 10,000 does by
# 8 and 16. For 32 or 64, replace `rows_per_file` with `files: 10240`.
name: pretokenized-dolma
shards: 100

sources:
  - name: dolma
    urls: hf://datasets/allenai/dolma/urls/v1_7.txt

sample:
  fraction: 0.3

tokenize:
  tokenizer: allenai/OLMo-7B-0724-hf

pack:
  length: 2049                # 2,048 + 1 for next-token prediction
  mode: concat

output:
  train_rows: 204800000
  rows_per_file: 20480        # 10,000 files

card:
  license: odc-by
  language: [en]
  pretty_name: Pretokenized Dolma
  description: A random 30% of the documents of Ai2's Dolma 1.7, tokenized and shuffled.

# release: {repo: owner/name}
