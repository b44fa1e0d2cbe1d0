# Pico's pretokenized Dolma: 420B tokens, for 200,000 steps at a batch of 1,024 rows.
#
# Warning: pico-train divides rows among GPUs, and resumes, only when the dataset is named exactly
# pico-lm/pretokenized-dolma. Under any other name every GPU gets the same rows. Use pretok's
# loader instead, which does both:
#
#   from pretok_assets import Loader
#
#   batches = Loader(dataset, 1024, rank=rank, world_size=world_size, start_step=step)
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
